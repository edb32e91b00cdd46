"""Runs the whole loop against a real model on loopback, and exits with 1 if a step fails."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

try:
    from tests.real_model.checks import RunError
    from tests.real_model.fetch import fetch_model, fetch_server
    from tests.real_model.model_server import model_server
    from tests.real_model.stage import open_stage
    from tests.real_model.story import story
    from tests.real_model.tuning import tune
except ModuleNotFoundError as error:
    sys.exit(f"The Python module {error.name} is missing. Run `make real-model` to install it.")


def run(program, weights, folder, only_tune):
    began = time.monotonic()
    with (
        model_server(program, weights, folder / "llama-server.log") as model_url,
        open_stage(folder, model_url) as stage,
    ):
        for line in [tune(stage)] if only_tune else story(stage):
            print(f"{time.monotonic() - began:4.0f} s  {line}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-tune", action="store_true", help="run the step of `tune` alone")
    only_tune = parser.parse_args().only_tune
    sys.stdout.reconfigure(line_buffering=True)
    # Unwinding stops both servers, which would otherwise outlive a run that is told to end.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    try:
        program, weights = fetch_server(), fetch_model()
    except RunError as error:
        sys.exit(str(error))
    print(f"Serving {weights} with {program}. This takes a few minutes.")
    folder = Path(tempfile.mkdtemp(prefix="understudy-real-model-"))
    try:
        run(program, weights, folder, only_tune)
    except RunError as error:
        sys.exit(f"Failed: {error}\nThe policy, the store and the logs are in {folder}.")
    shutil.rmtree(folder)
    print("Passed.")


if __name__ == "__main__":
    main()
