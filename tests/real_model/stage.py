"""What every step works on: a gateway with one route, in front of the model server."""

import json
import time
from contextlib import contextmanager
from types import SimpleNamespace

from tests.real_model.application import Application
from tests.real_model.checks import expect
from tests.real_model.model_server import MODEL_ID
from tests.real_model.questions import QUESTIONS
from tests.support.gateway import CLIENT_KEY, serve

ROUTE = "geography"
INCUMBENT = "first-prompt"
LOCAL_MODEL = {"model": MODEL_ID, "upstream": "local"}
# Made up: replays are refused on a model with no price.
PRICE = {"input_usd_per_million": 0.1, "output_usd_per_million": 0.4}


@contextmanager
def open_stage(folder, model_url):
    route = {
        "variants": {INCUMBENT: LOCAL_MODEL},
        "primary": INCUMBENT,
        "shadow": {"candidates": [], "max_usd_per_day": 1, "concurrency": 2},
        # At the default of 50, the 10% step alone would take 500 requests.
        "rollout": {"min_requests": 3},
    }
    upstreams = {"local": {"base_url": model_url, "prices": {MODEL_ID: PRICE}}}
    # No variant uses `openrouter`. Even so, a stray call must stay on this machine.
    openrouter = SimpleNamespace(base_url=f"{model_url}/not-openrouter")
    with serve(folder, openrouter, {ROUTE: route}, flags=(), upstreams=upstreams) as gateway:
        yield Stage(gateway, model_url)


class Stage:
    def __init__(self, gateway, model_url):
        self.gateway = gateway
        self.application = Application(gateway.base_url, CLIENT_KEY, ROUTE)
        # The same application with no gateway, to compare with.
        self.direct = Application(model_url, "no-key", MODEL_ID)
        self.sent = 0

    def send(self, count):
        """Asks new questions, every other one as a stream."""
        first, self.sent = self.sent, self.sent + count
        expect(self.sent <= len(QUESTIONS), f"All {len(QUESTIONS)} questions have been asked.")
        return [
            self.application.ask(QUESTIONS[number], stream=number % 2 == 1)
            for number in range(first, self.sent)
        ]

    def run(self, *arguments, exits=(0,)):
        ran = self.gateway.run(*arguments)
        expect(
            ran.returncode in exits,
            f"`understudy {' '.join(arguments)}` exited with {ran.returncode}, not "
            f"{' or '.join(map(str, exits))}:\n{ran.stdout}{ran.stderr}",
        )
        return ran.stdout

    def read(self, *arguments, exits=(0,)):
        return json.loads(self.run(*arguments, "--json", exits=exits))

    def add_candidate(self, name, *, prompt=None, params=None):
        """Edits the policy under the running gateway, as its owner would."""
        variant = LOCAL_MODEL | {"params": params or {}}
        if prompt:
            variant["system_prompt_file"] = f"{name}.txt"
            (self.gateway.folder / f"{name}.txt").write_text(prompt)
        with self._edited_route() as route:
            route["variants"][name] = variant
            route["shadow"]["candidates"].append(name)

    def remove_candidate(self, name):
        with self._edited_route() as route:
            route["shadow"]["candidates"].remove(name)

    @contextmanager
    def _edited_route(self):
        path = self.gateway.folder / "understudy.yaml"
        policy = json.loads(path.read_text())
        yield policy["routes"][ROUTE]
        edited = path.with_suffix(".edited")
        edited.write_text(json.dumps(policy))
        edited.replace(path)


def wait_for(condition, what, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not condition():
        expect(time.monotonic() < deadline, f"Waited {timeout_s} s in vain for {what}.")
        time.sleep(0.2)
