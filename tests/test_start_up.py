"""Each process loads only the libraries that its work needs, which keeps it small and quick."""

import subprocess
import sys

import pytest

from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.samples.cleaner import clean
from understudy.evaluation.statistics.cusum import GuardDetector
from understudy.evaluation.statistics.spike import SpikeDetector
from understudy.evaluation.trials.replay import Replayer
from understudy.gateway.cli.main import main
from understudy.gateway.processes.evaluator import evaluate
from understudy.gateway.processes.supervisor import Supervisor
from understudy.gateway.processes.worker import ReportBuffer

HEAVY = {"numpy", "jsonschema_rs", "stdnum", "jinja2", "sqlalchemy", "pydantic"}


@pytest.mark.parametrize(
    ("code", "needs"),
    [
        (main, set()),
        (clean, {"stdnum"}),
        (GuardDetector, set()),
        (SpikeDetector, set()),
        (ReportBuffer, {"pydantic"}),
        (Supervisor, {"pydantic", "sqlalchemy"}),
        (evaluate, {"pydantic", "sqlalchemy"}),
        (assess, {"pydantic", "sqlalchemy", "numpy"}),
        (Replayer, {"pydantic", "sqlalchemy", "jsonschema_rs", "stdnum"}),
    ],
)
def test_it_loads_only_what_it_needs(code, needs):
    program = f"import sys, {code.__module__}; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert HEAVY.intersection(loaded) == needs
