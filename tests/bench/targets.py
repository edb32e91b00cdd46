"""The gateways under test, each on the gateway's core and in front of one loopback upstream."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from tests.bench import nginx
from tests.bench.processes import CACHE, GATEWAY_CORE, BenchError, on_core, server
from tests.support.gateway import CLIENT_KEY, Gateway, serve
from tests.support.ports import free_port

US, NGINX, PORTKEY, LITELLM = "Understudy", "nginx", "Portkey", "LiteLLM"
TENSORZERO = "TensorZero"
VERSIONS = {TENSORZERO: "2026.6.0", PORTKEY: "1.15.2", LITELLM: "1.108.22"}
PRIMARY, ARM, FALLBACK, CANDIDATE = "lab-a/primary", "lab-b/arm", "lab-c/fallback", "lab-d/next"
ROUTE = {
    "primary": PRIMARY,
    "split": {ARM: 10},
    "override": {ARM: "benchmark"},
    "fallback": [FALLBACK],
    "hedge_after_ms": 5000,
    "answer": {"requires": "recommendations"},
    "sample": {"percent": 1},
}
# Margins this narrow are never decided, so scoring goes on for as long as there are samples.
SHADOWING = {
    "shadow": {"candidates": [CANDIDATE], "max_usd_per_day": 100_000},
    "gate": {f"{check}_margin_points": 0.001 for check in ("empty", "failure")},
}

# Portkey has no option for its address, and would be an open proxy on every interface.
_LOOPBACK_ONLY = (
    "data:text/javascript,import {Server} from 'node:net'; const {listen} = Server.prototype;"
    "Server.prototype.listen = function (port, ...rest) {"
    "return listen.call(this, port, '127.0.0.1', rest.at(-1)) }"
)
# What LiteLLM would otherwise fetch from the internet.
_LITELLM_DOWNLOADS = (
    *("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS"),
    *("BLOG_POSTS", "POLICY_TEMPLATES"),
)
# Its package has no command for the gateway, which takes a free loopback port of its own.
_RUN_TENSORZERO = """
import signal, tensorzero
stores = dict.fromkeys(("clickhouse_url", "postgres_url", "valkey_url"))
gateway = tensorzero._start_http_gateway(config_file="config.toml", async_setup=False, **stores)
print(gateway.base_url, flush=True)
signal.pause()
"""
_INSTALLS = {
    TENSORZERO: [
        [sys.executable, "-m", "venv", "."],
        ["bin/pip", "install", "--quiet", "tensorzero=={version}"],
    ],
    PORTKEY: [
        ["npm", "install", "--prefix=.", "--ignore-scripts", "@portkey-ai/gateway@{version}"]
    ],
    LITELLM: [
        [sys.executable, "-m", "venv", "."],
        ["bin/pip", "install", "--quiet", "litellm[proxy]=={version}"],
    ],
}


@dataclass(frozen=True)
class Target:
    name: str
    base_url: str
    process: psutil.Process
    model: str = PRIMARY
    headers: dict = field(default_factory=lambda: {"authorization": f"Bearer {CLIENT_KEY}"})
    gateway: Gateway | None = None
    least_warm_up_s: float = 0


def installed(peer):
    """Its folder in the cache."""
    version = VERSIONS[peer]
    folder = CACHE / f"{peer.lower()}-{version}"
    if not (folder / "installed").exists():
        print(f"Installing {peer} {version} in {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        for command in _INSTALLS[peer]:
            words = [word.format(version=version) for word in command]
            subprocess.run(words, cwd=folder, stdout=sys.stderr, check=True)
        (folder / "installed").touch()
    return folder


@contextmanager
def started(name, scratch, upstream, **settings):
    with ExitStack() as stack:
        with on_core(GATEWAY_CORE):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            target = stack.enter_context(_STARTERS[name](folder, upstream, **settings))
        yield target


@contextmanager
def _understudy(folder, upstream, **route):
    # nginx publishes no catalog, and a model with no price is never replayed.
    price = {"input_usd_per_million": 1, "output_usd_per_million": 4}
    prices = dict.fromkeys((PRIMARY, CANDIDATE), price)
    upstreams = {"openrouter": {"base_url": upstream.base_url, "prices": prices}}
    with serve(folder, upstream, {"books": ROUTE | route}, flags=(), upstreams=upstreams) as ours:
        yield Target(US, ours.base_url, ours.processes()[0], "books", gateway=ours)


@contextmanager
def _nginx(folder, upstream):
    with nginx.proxy(folder, upstream.base_url) as proxy:
        yield Target(NGINX, *proxy)


@contextmanager
def _portkey(folder, upstream):
    port = free_port()
    script = installed(PORTKEY) / "node_modules/@portkey-ai/gateway/build/start-server.js"
    command = ["node", "--import", _LOOPBACK_ONLY, script, f"--port={port}", "--headless"]
    with server(command, port, folder, _environment(NODE_ENV="production")) as process:
        # Node's compiler needs thousands of requests, and halves their cost.
        target = Target(PORTKEY, f"http://127.0.0.1:{port}/v1", process, least_warm_up_s=7)
        routing = {"x-portkey-provider": "openai", "x-portkey-custom-host": upstream.base_url}
        yield replace(target, headers=target.headers | routing)


def with_portkey_fallback(portkey, upstream, timeout_ms, models=(PRIMARY, FALLBACK)):
    place = {"provider": "openai", "api_key": CLIENT_KEY, "custom_host": upstream.base_url}
    first = place | {"request_timeout": round(timeout_ms)}
    second = place | {"override_params": {"model": models[1]}}
    config = {"strategy": {"mode": "fallback"}, "targets": [first, second]}
    return replace(portkey, model=models[0], headers={"x-portkey-config": json.dumps(config)})


@contextmanager
def _litellm(folder, upstream):
    port, key = free_port(), f"sk-{CLIENT_KEY}"
    model = {"model": f"openai/{PRIMARY}", "api_base": upstream.base_url, "api_key": key}
    config = {
        "model_list": [{"model_name": PRIMARY, "litellm_params": model}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": key},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [installed(LITELLM) / "bin/litellm", "--config=config.yaml", "--telemetry=False"]
    command += ["--host=127.0.0.1", f"--port={port}"]
    local = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS}
    env = _environment(LITELLM_MODE="PRODUCTION", LITELLM_LOG="ERROR", **local)
    with server(command, port, folder, env) as process:
        headers = {"authorization": f"Bearer {key}"}
        yield Target(LITELLM, f"http://127.0.0.1:{port}/v1", process, headers=headers)


@contextmanager
def _tensorzero(folder, upstream, models=(PRIMARY,), timeout_ms=None):
    """Tries `models` in turn. The timeout is the first one's."""
    lines = [
        "gateway.disable_pseudonymous_usage_analytics = true",
        "gateway.observability.enabled = false",
        f"models.books.routing = {[f'p{place}' for place in range(len(models))]}",
    ]
    for place, model in enumerate(models):
        lines += [f"[models.books.providers.p{place}]", 'type = "openai"']
        lines += [f'model_name = "{model}"', f'api_base = "{upstream.base_url}/"']
        lines += ['api_key_location = "none"']
        if timeout_ms and not place:
            lines += [f"timeouts.non_streaming.total_ms = {round(timeout_ms)}"]
    (folder / "config.toml").write_text("\n".join(lines))
    command = [installed(TENSORZERO) / "bin/python", "-c", _RUN_TENSORZERO]
    env = _environment(TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS="1", RUST_LOG="error")
    with psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (url := process.stdout.readline().strip()).startswith("http://127.0.0.1:"):
                raise BenchError(f"TensorZero did not start on loopback: {url}")
            yield Target(TENSORZERO, url.rstrip("/"), process, "tensorzero::model_name::books")
        finally:
            process.kill()


def _environment(**settings):
    """Peers see none of the keys or proxies in ours."""
    return {"PATH": os.environ["PATH"], **settings}


_STARTERS = {
    US: _understudy,
    NGINX: _nginx,
    PORTKEY: _portkey,
    LITELLM: _litellm,
    TENSORZERO: _tensorzero,
}
