"""`gate.suites`: the candidate's latest live run of each suite, as that suite stands today."""

import shlex
from collections.abc import Iterator

from understudy.evaluation.gate.evidence import Evidence
from understudy.evaluation.gate.finding import Finding, undecidable
from understudy.evaluation.gate.report import Check
from understudy.evaluation.gate.wording import utc_text
from understudy.evaluation.statistics.verdict import Verdict
from understudy.policies.config.trials import GateFile
from understudy.policies.errors import ConfigError


def findings(evidence: Evidence) -> Iterator[Finding]:
    return (_find(evidence, file) for file in evidence.route.gate.suites)


def _find(evidence: Evidence, file: GateFile) -> Finding:
    # Slow to import, and most gates have no suite.
    from understudy.evaluation.suites.evidence import find_evidence

    name, about = f"suite:{file.name}", f"its latest live run of {file.written}"
    candidate, requires = evidence.candidate_variant, evidence.route.answer.requires
    try:
        run = find_evidence(evidence.store, file.path, candidate.fingerprint, requires)
    except ConfigError as error:
        return undecidable(name, about, str(error))
    detail = run.detail.rstrip(".")
    if run.started_at is None:
        words = ["eval", str(file.path), "--route", evidence.route_name, "--model", candidate.name]
        command = f"`understudy {shlex.join(words)} --max-cost 1`"
        return undecidable(name, about, f"{name} has {detail}. Run {command}.")
    about += f", on {utc_text(run.started_at)}"
    if run.verdict is Verdict.INCONCLUSIVE:
        return undecidable(name, about, f"{name} is inconclusive on {detail}.")
    return Finding(
        Check(name=name, verdict=run.verdict, about=about),
        notes=() if run.verdict is Verdict.PASS else (f"{name} failed on {detail}.",),
        measures_correctness=True,
        gaps=(f"Correctness beyond the cases of {name}, which are not live requests.",),
    )
