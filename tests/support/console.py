"""The console alone, on a socket and in this process, over a store that a test fills directly."""

import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from litestar import Litestar

from tests.support.gateway import ADMIN_TOKEN, READ_TOKEN
from tests.support.trials import policy_of
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.status.routes import read_status
from understudy.evaluation.store import tables
from understudy.evaluation.store.database import Store
from understudy.gateway.console.context import GatewayState, PageContext
from understudy.gateway.console.handlers import Console
from understudy.gateway.console.health import as_seen_here, gateway_troubles, overall_health
from understudy.gateway.server import Server, listen, url_of

GATEWAY = GatewayState("http://127.0.0.1:8080/api/v1")
PROVIDERS = {"lab/old": {"Sound": ("sound",), "Blank": ("blank",)}}


def context_of(scene):
    context = PageContext(None, None, scene.store, lambda: scene.policy, None, GATEWAY)
    context.now = scene.now
    return context


def health_of(scene):
    status = read_status(scene.store, scene.policy, scene.now)
    own = as_seen_here(status.routes[0].health, GATEWAY)
    return overall_health(gateway_troubles(status, GATEWAY), [own])


class Stage:
    def __init__(self, store_url):
        self.store_url, self.store = store_url, Store(store_url)
        self.store.prepare()
        self.clear()

    def clear(self):
        with self.store.write() as db:
            for table in reversed(tables.metadata.sorted_tables):
                if table is not tables.secrets:
                    db.execute(table.delete())
        self.policy, self.gateway = policy_of(), GATEWAY

    def deploy(self, routes=None, **books):
        self.policy = policy_of(routes, **books)
        reconcile(self.store, self.policy, who="test", now=time.time() - 60)

    @contextmanager
    def served(self, token=ADMIN_TOKEN):
        """Gives its URL."""
        console = Console(
            self.store,
            lambda: self.policy,
            lambda *_: PROVIDERS,
            lambda: self.gateway,
            token,
            READ_TOKEN,
        )
        server = Server(Litestar([console.router()], openapi_config=None, logging_config=None))
        with listen("127.0.0.1", 0, "") as listener:
            thread = threading.Thread(target=server.run, args=[[listener]])
            url = url_of(listener)
            thread.start()
            try:
                yield url
            finally:
                server.should_exit = server.force_exit = True
                thread.join()


@contextmanager
def tls_proxy(folder, url):
    """Ends TLS in front of `url`, and rewrites Host as nginx does by default. Gives its own URL."""
    host, _, port = url.removeprefix("http://").partition(":")
    keys = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key"]
    command = ["openssl", "req", "-x509", *keys, "-out", "certificate", "-subj", "/CN=localhost"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate", folder / "key")

    class OneRequest(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), context.wrap_socket(self.request, server_side=True) as client:
                reader, head, length = client.makefile("rb"), b"", 0
                while line := reader.readline().strip():
                    name, _, value = line.lower().partition(b":")
                    length = int(value) if name == b"content-length" else length
                    head += b"" if name in (b"host", b"connection") else line + b"\r\n"
                if head:
                    head += f"host: {host}:{port}\r\nconnection: close\r\n\r\n".encode()
                    with socket.create_connection((host, port)) as console:
                        console.sendall(head + reader.read(length))
                        client.sendall(console.makefile("rb").read())

    with ThreadingTCPServer(("127.0.0.1", 0), OneRequest) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"https://localhost:{server.server_address[1]}"
        finally:
            server.shutdown()
