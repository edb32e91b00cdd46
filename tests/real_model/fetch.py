"""Gets the model server and the model by name, once for all of a user's checkouts."""

import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.real_model.checks import RunError, expect
from tests.real_model.convert import MATRIX_TYPE, SOURCE_FILES, convert

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVER_PACKAGE = "llama.cpp=*=cpu*"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "understudy"


def fetch_server():
    if on_path := shutil.which("llama-server"):
        return Path(on_path)
    prefix = CACHE / "llama.cpp"
    # A conda environment cannot be moved into place, so a file marks a finished install.
    installed = prefix / ".installed"
    with locked_cache():
        if not installed.exists():
            install_server(prefix)
            installed.touch()
    return prefix / "bin" / "llama-server"


def install_server(prefix):
    expect(
        shutil.which("micromamba"),
        "Neither llama-server nor micromamba is on PATH. Install llama.cpp, or install "
        "micromamba and this run will fetch llama.cpp from conda-forge.",
    )
    print(f"Installing llama.cpp from conda-forge in {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)
    command = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
    command += ["--override-channels", "--channel", "conda-forge", SERVER_PACKAGE]
    ran = subprocess.run(command, capture_output=True, text=True)
    expect(
        ran.returncode == 0,
        f"micromamba could not install {SERVER_PACKAGE} from conda-forge. Check the network, "
        f"or put a llama-server on PATH. It said:\n{ran.stdout}{ran.stderr}",
    )


def fetch_model():
    path = CACHE / f"{Path(MODEL).name}-{MATRIX_TYPE.name}.gguf"
    with locked_cache():
        if not path.exists():
            print(f"Downloading {MODEL} and converting it to {path}")
            unfinished = path.with_suffix(".partial")
            convert(download_model(), unfinished)
            unfinished.rename(path)
    return path


def download_model():
    try:
        paths = [hf_hub_download(MODEL, name, cache_dir=CACHE / "hub") for name in SOURCE_FILES]
    # The client raises its own errors, its HTTP library's and the file system's.
    except Exception as error:
        raise RunError(
            f"Could not download {MODEL} from Hugging Face. Check the network and the free "
            f"space in {CACHE}. The client said: {error}"
        ) from error
    return Path(paths[0]).parent


@contextmanager
def locked_cache():
    """Two checkouts may begin their first runs together."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
