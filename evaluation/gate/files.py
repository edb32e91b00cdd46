"""Reads the judges and suites that a policy's gates name, so that `check` finds a bad one early.

Loading a policy does not read them: a replica must be able to serve without these files.
"""

from collections.abc import Iterator

from understudy.evaluation.lookup import PolicyProblem
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.config.trials import GateFile
from understudy.policies.errors import ConfigError


def gate_file_problems(policy: Policy) -> Iterator[PolicyProblem]:
    for name, route in policy.routes.items():
        gate = route.gate
        for kind, files, read in (("judge", gate.judges, _judge), ("suite", gate.suites, _suite)):
            for file in files:
                check = f"{kind}:{file.name}"
                try:
                    warnings = read(policy, route, file)
                except ConfigError as error:
                    yield PolicyProblem("error", name, check, f"cannot be used. {error}")
                else:
                    for warning in filter(None, warnings):
                        yield PolicyProblem("warning", name, check, f"cannot decide yet. {warning}")


def _judge(policy: Policy, route: Route, file: GateFile) -> list[str | None]:
    from understudy.evaluation.judges.judge import load_judge
    from understudy.evaluation.judges.trust import distrust

    judge = load_judge(file.path)
    judge.check_upstream(policy.upstreams)
    return [distrust(judge)]


def _suite(policy: Policy, route: Route, file: GateFile) -> list[str | None]:
    from understudy.evaluation.suites.baseline import load_baseline
    from understudy.evaluation.suites.suite import load_suite

    suite = load_suite(file.path, route.answer.requires)
    load_baseline(suite)
    return [scorer.distrust() for scorer in suite.settings.scorers.values()]
