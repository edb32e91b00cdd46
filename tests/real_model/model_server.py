"""llama.cpp's server on loopback, on one thread."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx

from tests.real_model.checks import expect

MODEL_ID = "smollm2"
START_TIMEOUT_S = 60
SETTINGS = (
    # Enough slots that each prompt keeps some to itself, with its opening already computed.
    "--parallel 16 --ctx-size 32768 --slot-prompt-similarity 0.5 --cache-ram 0",
    # Flash attention and the BLAS path of larger batches round differently. With them, an
    # answer at temperature 0 depends on which other requests were open.
    "--flash-attn off --ubatch-size 16",
    # conda-forge's build has no instructions for 16-bit floats, and converts each one slowly.
    "--cache-type-k f32 --cache-type-v f32",
    # The default samplers drop unlikely tokens first, which hides most of a high temperature.
    "--samplers temperature",
)


@contextmanager
def model_server(program, weights, log_path):
    """Yields its base URL."""
    port = free_port()
    command = [program, "--model", weights, "--alias", MODEL_ID, "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    command += " ".join(SETTINGS).split()
    # A BLAS library starts threads of its own, and LLAMA_* variables would change the server.
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    env |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with log_path.open("wb") as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        wait_until_loaded(process, f"http://127.0.0.1:{port}/health", log_path)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_loaded(process, health_url, log_path):
    deadline = time.monotonic() + START_TIMEOUT_S
    while not is_healthy(health_url):
        expect(
            process.poll() is None,
            f"{process.args[0]} exited with {process.returncode}. {log_path} says why.",
        )
        expect(
            time.monotonic() < deadline,
            f"{process.args[0]} was not ready after {START_TIMEOUT_S} s. See {log_path}.",
        )
        time.sleep(0.1)


def is_healthy(url):
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False
