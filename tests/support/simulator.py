"""A simulated OpenRouter in one line. docs/simulator.md says what a model can be told to do.

with simulate({"a/slow": {"latency_ms": 5000}, "b/fast": {"text": "Hello"}}) as upstream:
    ...  # send requests to upstream.base_url
    wait_until(lambda: upstream.calls_to("a/slow")[0].closed_early)
"""

import time

from understudy.gateway.simulator import Scenario, running


def simulate(models=None, *, port=0, **scenario):
    """With no models, any model id answers. `scenario` takes `seed` and `api_key`."""
    return running(Scenario.model_validate({"models": models, **scenario}), port=port)


def wait_until(condition, timeout_s=10):
    """The simulator runs in another thread, so it learns of a call's end a moment later."""
    began = time.monotonic()
    while not condition():
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, f"still not true after {timeout_s} s"
        # Asking without a pause would take the core that the awaited work needs.
        time.sleep(min(0.2, 0.002 + waited_s / 4))
