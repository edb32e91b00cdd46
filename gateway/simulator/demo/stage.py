"""A real `understudy serve` in a scratch folder, and the application that calls it."""

import io
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from understudy.gateway.simulator import RunningSimulator, running
from understudy.gateway.simulator.demo import searches
from understudy.gateway.simulator.demo.searches import Search

ROUTE, LOGGED_ROUTE = "books", "last-month"
LOGGED_MARGIN_POINTS = 10
HEDGE_AFTER_MS = 300

_UNDERSTUDY = (sys.executable, "-P", "-m", "understudy.gateway")
_SETTINGS = {
    "primary": searches.PRIMARY,
    "fallback": [searches.FALLBACK],
    "hedge_after_ms": HEDGE_AFTER_MS,
    "answer": {"requires": "recommendations"},
    "shadow": {
        "candidates": [searches.CHEAP, searches.FLUENT, searches.FICKLE, searches.GOOD],
        "max_usd_per_day": 20,
        "concurrency": 16,
    },
    # Shorter than the defaults, to fit in a minute.
    "rollout": {"steps_percent": [50, 100], "min_requests": 25, "watch_requests": 50},
}
_LOGGED_SETTINGS = {
    "primary": searches.PRIMARY,
    "answer": {"requires": "recommendations"},
    "gate": {f"{it}_margin_points": LOGGED_MARGIN_POINTS for it in ("empty", "failure", "slow")},
}


# Takes the arguments of `understudy`, and gives its exit code.
Main = Callable[[Sequence[str]], int]


class DemoFailed(Exception):
    """The run did not go as the story says, so the story must not be told."""


class Found(NamedTuple):
    search: Search
    titles: list[str]
    assigned: str | None
    served_by: str | None
    took_ms: float


class Stage:
    def __init__(
        self, folder: Path, main: Main, upstream: RunningSimulator, app: httpx.Client
    ) -> None:
        self.folder = folder
        self.upstream = upstream
        self.banner = ""
        self._main = main
        self._app = app
        self._searches = searches.searches()

    def next_searches(self, count: int) -> list[Search]:
        return list(islice(self._searches, count))

    def ask(self, search: Search, model: str = ROUTE) -> Found:
        messages = [
            {"role": "system", "content": "Name the book. Reply as JSON, under `recommendations`."},
            {"role": "user", "content": search.text},
        ]
        body = {"model": model, "messages": messages, "user": search.user, "max_tokens": 200}
        started = time.perf_counter()
        reply = self._app.post("/chat/completions", json=body)
        took_ms = (time.perf_counter() - started) * 1000
        if not reply.is_success:
            raise DemoFailed(f"A search got status {reply.status_code}: {reply.text}")
        answer = json.loads(reply.json()["choices"][0]["message"]["content"])
        titles = [book["title"] for book in answer["recommendations"]]
        assigned, served_by = (
            reply.headers.get(f"x-understudy-{name}") for name in ("assigned", "served-by")
        )
        return Found(search, titles, assigned, served_by, took_ms)

    def ask_all(self, asked: list[Search], model: str = ROUTE) -> list[Found]:
        with ThreadPoolExecutor(12) as threads:
            return list(threads.map(lambda search: self.ask(search, model), asked))

    def command(self, *arguments: str) -> tuple[int, Any]:
        """Runs `understudy` as an operator would, but in this process. Gives its exit code and
        its JSON."""
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
            code = self._main([*arguments, "--json"])
        if not out.getvalue():
            raise DemoFailed(f"`understudy {' '.join(arguments)}` failed: {errors.getvalue()}")
        return code, json.loads(out.getvalue())


@contextmanager
def open_stage(main: Main) -> Iterator[Stage]:
    """It takes over the environment of this process."""
    with (
        tempfile.TemporaryDirectory(prefix="understudy-demo-") as scratch,
        running(searches.scenario()) as upstream,
    ):
        folder, key = Path(scratch), secrets.token_urlsafe()
        policy = {"upstreams": {"openrouter": {"base_url": upstream.base_url}}}
        routes = {ROUTE: _SETTINGS, LOGGED_ROUTE: _LOGGED_SETTINGS}
        (folder / "understudy.yaml").write_text(json.dumps(policy | {"routes": routes}))
        # The user's own key and store must stay out of it.
        for name in [it for it in os.environ if "UNDERSTUDY_" in it]:
            del os.environ[name]
        os.environ.update(no_proxy="127.0.0.1", OPENROUTER_API_KEY=key)
        os.environ.update(UNDERSTUDY_POLICY=str(folder / "understudy.yaml"))
        with _serving(folder) as banner:
            base_url = re.findall(r"http://\S+", banner)[0]
            headers = {"authorization": f"Bearer {key}"}
            with httpx.Client(
                base_url=base_url, headers=headers, timeout=30, trust_env=False
            ) as app:
                _wait_until_ready(app)
                stage = Stage(folder, main, upstream, app)
                stage.banner = banner
                yield stage


@contextmanager
def _serving(folder: Path) -> Iterator[str]:
    """Gives what `serve` printed as it started."""
    command = [*_UNDERSTUDY, "serve", "--port=0", "--admin-port=0", "--drain-seconds=2"]
    with (
        (folder / "serve.log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as serve,
    ):
        try:
            banner = ""
            for line in serve.stdout or ():
                if line.startswith("Routes"):
                    break
                banner += line
            if not banner:
                raise DemoFailed(f"The gateway did not start: {Path(log.name).read_text()}")
            yield banner
        finally:
            serve.terminate()


def _wait_until_ready(app: httpx.Client) -> None:
    for _ in range(300):
        if app.get(app.base_url.copy_with(path="/readyz")).is_success:
            return
        time.sleep(0.1)
    raise DemoFailed("The gateway did not become ready.")
