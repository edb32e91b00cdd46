"""A real `understudy serve` on loopback, in processes of its own.

with serve(tmp_path, upstream, {"books": {"primary": "a/b"}}) as gateway:
    gateway.chat("books", "a question")
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.simulator import wait_until

UPSTREAM_KEY = "sk-or-v1-TESTONLY0123456789"
CLIENT_KEY = "client-key-for-tests"
ADMIN_TOKEN = "admin-token-for-tests"
READ_TOKEN = "read-token-for-tests"
KEYS = {
    "OPENROUTER_API_KEY": UPSTREAM_KEY,
    "UNDERSTUDY_CLIENT_KEYS": f"another-key, {CLIENT_KEY}",
    "UNDERSTUDY_ADMIN_TOKEN": ADMIN_TOKEN,
    "UNDERSTUDY_READ_TOKEN": READ_TOKEN,
}


def write_policy(folder, upstream, routes, **sections):
    upstreams = {"openrouter": {"base_url": upstream.base_url}, **sections.pop("upstreams", {})}
    path = folder / "understudy.yaml"
    path.write_text(json.dumps({"upstreams": upstreams, "routes": routes, **sections}))
    return path


def environment(**extra):
    ours = ("UNDERSTUDY_", "OPENROUTER_", "POSTHOG_")
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | KEYS | extra


def metric(client, admin_url, name, **labels):
    """The sum over the series that have these labels."""
    text = client.get(f"{admin_url}/metrics").raise_for_status().text
    # Parsing every line would cost a test that polls more than it costs the gateway.
    lines = re.findall(rf"^understudy_{name}[{{ ].*", text, re.MULTILINE)
    return sum(
        sample.value
        for family in text_string_to_metric_families("\n".join(lines))
        for sample in family.samples
        if labels.items() <= sample.labels.items()
    )


class Gateway:
    def __init__(self, folder, flags, env, stderr=None):
        """Its log goes to `log_path`, unless `stderr` is a descriptor."""
        self.folder = folder
        self.env = environment(**env)
        self.log_path = folder / f"serve-{len(list(folder.glob('serve-*.log')))}.log"
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "understudy.gateway",
                    "serve",
                    "--port=0",
                    "--admin-port=0",
                    *flags,
                ],
                cwd=folder,
                env=self.env,
                stdout=subprocess.PIPE,
                stderr=stderr or log,
                text=True,
            )
        self.banner = ""
        for line in self.process.stdout:
            self.banner += line
            if line.startswith("Routes"):
                break
        urls = re.findall(r"http://[0-9.]+:[0-9]+", self.banner)
        assert urls, self.log_path.read_text()
        self.url, self.admin_url = urls[:2]
        self.base_url = f"{self.url}/api/v1"
        self.http = httpx.Client(
            base_url=self.base_url,
            headers={"authorization": f"Bearer {CLIENT_KEY}"},
            timeout=30,
            # It speaks only plain HTTP, and reading certificates is slow.
            verify=False,
        )

    def chat(self, model, text="Hello", *, headers=None, **fields):
        body = {"model": model, "messages": [{"role": "user", "content": text}], **fields}
        return self.http.post("/chat/completions", json=body, headers=headers)

    def run(self, *arguments):
        """Another command, on the same policy and store."""
        command = [sys.executable, "-m", "understudy.gateway", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        )

    def scrape(self):
        text = self.http.get(f"{self.admin_url}/metrics").raise_for_status().text
        return [each for family in text_string_to_metric_families(text) for each in family.samples]

    def metric(self, name, **labels):
        return metric(self.http, self.admin_url, name, **labels)

    def logs(self, event):
        # A process's lines gather for 10 ms before a thread writes them.
        time.sleep(0.04)
        lines = self.log_path.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == event]

    def pids(self, process):
        """Of the workers, evaluators or sanitizers that it has started."""
        return [each["pid"] for each in self.logs("process_started") if each["process"] == process]

    def processes(self):
        main = psutil.Process(self.process.pid)
        return [main, *main.children()]

    def stop(self):
        self.http.close()
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()


@contextmanager
def serve(folder, upstream, routes, *, flags=("--no-evaluator",), env=None, ready=True, **sections):
    """`sections` are further top-level keys of the policy. Pass `flags=()` for an evaluator."""
    write_policy(folder, upstream, routes, **sections)
    gateway = Gateway(folder, flags, env or {})
    try:
        if ready:
            wait_until(lambda: gateway.http.get(f"{gateway.url}/readyz").is_success, 30)
        yield gateway
    finally:
        gateway.stop()
    assert not gateway.logs("request_crashed") + gateway.logs("chore_crashed")
