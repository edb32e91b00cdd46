"""nginx in its two roles: an upstream too fast to be the bottleneck, and the floor for a proxy."""

from contextlib import contextmanager
from typing import NamedTuple

import httpx
import psutil

from tests.bench.payloads import PATHS, PIECE_CHARS, answer_text, request_body
from tests.bench.processes import server
from tests.support.ports import free_port
from tests.support.simulator import simulate

_CONFIG = """
load_module modules/ngx_http_echo_module.so;
daemon off; master_process off; pid {folder}/{port}.pid; error_log stderr;
events {{ worker_connections 8192; }}
http {{
  access_log off; keepalive_requests 100000000; keepalive_timeout 600;
  client_max_body_size 4m; client_body_buffer_size 2m;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  {upstreams}
  server {{ listen 127.0.0.1:{port} backlog=4096; {locations} }}
}}
"""
# nginx reads no token longer than 4,096 bytes.
_TOKEN_CHARS = 1500


class Nginx(NamedTuple):
    base_url: str
    process: psutil.Process


@contextmanager
def _nginx(folder, locations, upstreams=""):
    port = free_port()
    path = folder / f"{port}.conf"
    config = _CONFIG.format(port=port, folder=folder, upstreams=upstreams, locations=locations)
    path.write_text(config)
    with server(["nginx", "-c", path], port, folder) as process:
        yield Nginx(f"http://127.0.0.1:{port}/api/v1", process)


def proxy(folder, base_url):
    return _nginx(
        folder,
        "location / { proxy_pass http://models; proxy_http_version 1.1; proxy_buffering off; "
        'proxy_set_header Connection ""; }',
        f"upstream models {{ server {httpx.URL(base_url).netloc.decode()}; keepalive 2048; "
        "keepalive_requests 100000000; }",
    )


def canned_upstream(folder, *, streamed=False, pieces=32, delay_s=0, pause_s=0):
    """Reads each request, then repeats what the simulator answers in that format."""
    model = {"text": answer_text(pieces), "piece_chars": PIECE_CHARS}
    locations = ["location / { return 404; }"]
    with simulate({"*": model}) as simulator:
        for wire, path in PATHS.items():
            body = request_body("bench/primary", wire=wire, streamed=streamed)
            reply = httpx.post(simulator.base_url + path, content=body).raise_for_status()
            events = [f"{each}\n\n" for each in reply.text.split("\n\n") if each]
            writes = [_echo(each) for each in (events if streamed else [reply.text])]
            locations.append(
                f"location = /api/v1{path} {{ default_type '{reply.headers['content-type']}'; "
                f"echo_read_request_body; {_sleep(delay_s)}"
                + f"echo_flush; {_sleep(pause_s)}".join(writes)
                + "}"
            )
    return _nginx(folder, "\n".join(locations))


def _echo(text):
    parts = [text[start : start + _TOKEN_CHARS] for start in range(0, len(text), _TOKEN_CHARS)]
    escaped = [part.replace("\\", "\\\\").replace("'", "\\'") for part in parts]
    return "".join(f"echo -n -- '{part}';\n" for part in escaped)


def _sleep(seconds):
    return f"echo_sleep {seconds}; " if seconds else ""
