"""Throwaway PostgreSQL servers on loopback, with a pooler and a link that can go silent."""

import glob
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.ports import free_port
from tests.support.simulator import wait_until


def find_postgres():
    """The folder of the server's programs. Debian keeps them off the PATH."""
    found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]  # noqa: PTH207
    return Path(found[-1]).parent if found[-1] else None


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class Postgres:
    def __init__(self, standby_of=None, *, inside=None, settings=()):
        self.folder = Path(tempfile.mkdtemp(prefix="understudy-pg-", dir=inside))
        self._settings = " ".join(f"-c {each}" for each in ("fsync=off", *settings))
        self.port = free_port()
        # The server refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        if standby_of:
            source = ("--dbname", standby_of.url, "--checkpoint", "fast")
            self._run("pg_basebackup", *source, "--write-recovery-conf", "--no-sync")
        else:
            self._run("initdb", "-U", "postgres", "--auth", "trust", "--no-sync", "-E", "UTF8")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} {self._settings}"
        self._run("pg_ctl", "start", "--log", self.folder / "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode", "fast")

    def promote(self):
        self._run("pg_ctl", "promote")

    def remove(self):
        with suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self.folder)

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}"

    def execute(self, *statements):
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)

    def new_database(self, like="template1"):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {like}")
        return f"{self.url}/{name}"

    @contextmanager
    def read_only(self):
        setting, reload = "default_transaction_read_only", "SELECT pg_reload_conf()"
        self.execute(f"ALTER SYSTEM SET {setting} = on", reload)
        try:
            yield
        finally:
            self.execute(f"ALTER SYSTEM RESET {setting}", reload)

    @contextmanager
    def pooler(self, pool_size=20):
        """PgBouncer in transaction mode, and otherwise as it comes. Yields its port."""
        port = free_port()
        settings = self.folder / f"pgbouncer-{port}.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=postgres\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        )
        command = [find_pgbouncer(), "--quiet", settings]
        with subprocess.Popen(command, user=self._user, cwd=self.folder) as process:
            try:
                wait_until(lambda: _is_listening(port))
                yield port
            finally:
                process.kill()

    def _run(self, program, *arguments):
        command = [find_postgres() / program, "--pgdata", self.folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, capture_output=True)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Link:
    """Relays to a port. While silent it passes nothing on, and closes nothing either."""

    def __init__(self, to_port):
        self._to_port = to_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._is_open, self._last_words, self._extra = threading.Event(), None, 0
        self._is_open.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def is_silent(self):
        return not self._is_open.is_set()

    def go_silent_after(self, words, extra_bytes=2**30):
        """Once a client has sent these, with at most so much of what came with them."""
        self._last_words, self._extra = words, extra_bytes

    def mend(self):
        self._last_words = None
        self._is_open.set()

    def close(self):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        address = "127.0.0.1", self._to_port
        with suppress(OSError), client, socket.create_connection(address) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                self._is_open.wait()
                if not (data := source.recv(2**16)):
                    return
                if source is client and (words := self._last_words) and words in data:
                    end = data.index(words) + len(words) + self._extra
                    self._last_words = None
                    self._is_open.clear()
                    server.sendall(data[:end])
                    self._is_open.wait()
                    data = data[end:]
                (server if source is client else client).sendall(data)
