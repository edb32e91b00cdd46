"""A simulated OpenRouter on a real socket, for tests, the demo and benchmarks.

It shares no wire code with the gateway, so that a misreading of a format cannot cancel itself out.
It has no server-side fallback, provider sorting, media output or `/generation`, and its embeddings
ignore a model's behaviour.
"""

from understudy.gateway.simulator.app import Simulator
from understudy.gateway.simulator.connection import ReceivedCall
from understudy.gateway.simulator.scenario import Scenario
from understudy.gateway.simulator.server import RunningSimulator, running

__all__ = ["ReceivedCall", "RunningSimulator", "Scenario", "Simulator", "demo", "running", "server"]
