"""A stand-in OpenRouter on a real socket, for tests, the demo and benchmarks.

It shares no wire code with the gateway, so that a misreading of a format cannot cancel itself out.
"""

from gateway.simulator.app import Simulator
from gateway.simulator.calls import Call
from gateway.simulator.scenario import Scenario
from gateway.simulator.server import RunningSimulator, running

__all__ = ["Call", "RunningSimulator", "Scenario", "Simulator", "running"]
