"""The scenes. Every figure is measured in the run, and a scene that goes otherwise stops it."""

import textwrap
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console

from understudy.evaluation.ledger.storage import history
from understudy.evaluation.store.database import Store
from understudy.gateway.simulator.demo.example_log import write_example_log
from understudy.gateway.simulator.demo.searches import (
    CHEAP,
    FICKLE,
    FLUENT,
    GOOD,
    MODELS,
    NO_BOOKS,
    PRIMARY,
)
from understudy.gateway.simulator.demo.stage import (
    HEDGE_AFTER_MS,
    LOGGED_MARGIN_POINTS,
    LOGGED_ROUTE,
    ROUTE,
    DemoFailed,
    Found,
    Stage,
)
from understudy.policies.ledger.state import Change, ChangeKind

_VERDICTS = {CHEAP: "fail", FLUENT: "fail", FICKLE: "pass", GOOD: "pass"}
_STALL_MS = 5000
_MOST_SEARCHES, _MOST_LOOKS = 3000, 120
_SEARCHES_PER_S = 5


class Story:
    def __init__(self, stage: Stage, console: Console) -> None:
        self._stage = stage
        self._console = console
        self._store = Store(f"sqlite:///{stage.folder}/understudy.db")
        self._scenes = 0

    def tell(self) -> None:
        self._console.print(
            "Understudy demo: a book finder looks for a cheaper model", style="bold"
        )
        self._console.print(
            "The models are simulated. The gateway, its HTTP traffic and every figure are real."
        )
        self._log()
        self._stall()
        self._offline_test()
        self._shadow()
        self._canary()
        self._promotion()

    def stay(self) -> None:
        """Keeps traffic flowing until it is interrupted."""
        self._scene("It stays up, with searches flowing. Press Ctrl-C to stop")
        self._console.print(self._stage.banner, soft_wrap=True)
        policy = self._stage.folder / "understudy.yaml"
        self._console.print(f"Try: understudy status --policy {policy}", soft_wrap=True)
        now_and_then = [{"percent": 3, "latency_ms": _STALL_MS}, {"percent": 2, "json": NO_BOOKS}]
        rules = [rule | {"sometimes": now_and_then} for rule in MODELS[GOOD]["rules"]]
        self._stage.upstream.set_model(GOOD, MODELS[GOOD] | {"rules": rules})
        self._trickle(until=lambda: False, most=None)

    def _log(self) -> None:
        stage, log = self._stage, self._stage.folder / "last-month.jsonl"
        self._scene("Last month's log is enough to find a cheaper model")
        write_example_log(log, PRIMARY, time.time(), rows=300, only_searches=True)
        _, imported = stage.command("samples", "import", LOGGED_ROUTE, str(log))
        self._say(f"`understudy samples import` sanitized {imported['kept']:,} logged searches.")
        code, found = stage.command("scout", LOGGED_ROUTE, "--max-cost=5", "--yes")
        _expect(code == 0, "scout found no model that passes")
        best, out = found["ranking"]["candidates"][0], ("failed", "dropped")
        dropped = [it for it in found["contenders"] if it["prospect"] in out]
        self._say(
            f"`understudy scout` took {len(found['contenders'])} cheaper models from the catalog, "
            f"and gave up {' and '.join(_after_pairs(it) for it in dropped) or 'none'}."
        )
        self._say(
            f"PASS  {best['name']} costs {1 - best['cost_ratio']:.0%} less, and is proven within "
            f"{LOGGED_MARGIN_POINTS} points of {PRIMARY}. That took {found['calls']:,} calls, and "
            "no live traffic.",
            style="green",
        )

    def _stall(self) -> None:
        stage = self._stage
        self._scene("The primary stalls")
        stage.ask_all(stage.next_searches(1))
        stage.upstream.set_model(PRIMARY, MODELS[PRIMARY] | {"latency_ms": _STALL_MS})
        found = stage.ask(stage.next_searches(1)[0])
        stage.upstream.set_model(PRIMARY, MODELS[PRIMARY])
        _expect(found.served_by != PRIMARY, "the hedge did not rescue the stalled primary")
        self._say(
            f"{PRIMARY} is set to take {_STALL_MS / 1000:.0f} s. After {HEDGE_AFTER_MS} ms the "
            f"gateway raced {found.served_by}, and the answer came in {found.took_ms:.0f} ms."
        )

    def _offline_test(self) -> None:
        self._scene("A cheap model looks level on accuracy")
        cases = self._stage.next_searches(100)
        for model in (PRIMARY, CHEAP):
            found = self._stage.ask_all(cases, model)
            right = sum(each.search.wanted in each.titles for each in found)
            self._say(f"{model} finds the right book for {right} of {len(found)} test searches.")

    def _shadow(self) -> None:
        stage = self._stage
        self._scene("Live searches are replayed on four candidates, where no user sees them")
        reports: dict[str, Any] = {}
        stage.ask_all(stage.next_searches(250))
        for candidate in _VERDICTS:
            for _ in range(_MOST_LOOKS):
                _, report = stage.command("gate", ROUTE, candidate, "--timeout=0.5")
                if report["verdict"] != "inconclusive":
                    reports[candidate] = report
                    break
                if not (report["buckets"] or {}).get("waiting"):
                    stage.ask_all(stage.next_searches(50))
        for candidate, verdict in _VERDICTS.items():
            report = reports.get(candidate, {})
            _expect(report.get("verdict") == verdict, f"{candidate} did not {verdict} the gate")
            style = "green" if verdict == "pass" else "red"
            self._say(f"{verdict.upper()}  {candidate} {_evidence(report)}", style=style)
        code, _ = stage.command("promote", ROUTE, CHEAP)
        _expect(code == 1, f"{CHEAP} was not blocked")
        self._say(f"`understudy promote {ROUTE} {CHEAP}` is blocked, with exit code {code}.")

    def _canary(self) -> None:
        stage = self._stage
        self._scene("A model passes, is promoted, and then goes empty on live traffic")
        self._promote(FICKLE)
        stage.upstream.set_model(FICKLE, {"latency_ms": 30, "json": NO_BOOKS})
        found = self._trickle(until=lambda: bool(self._changes(ChangeKind.ROLLED_BACK)), most=150)
        _expect(bool(self._changes(ChangeKind.ROLLED_BACK)), f"{FICKLE} was not rolled back")
        its = [each for each in found if each.assigned == FICKLE]
        rescued = sum(each.served_by == PRIMARY for each in its)
        self._say(
            f"{FICKLE} was rolled back after {len(its)} of its searches, at {_SEARCHES_PER_S} a "
            f"second. The primary answered {rescued} of them in its place, and "
            f"{sum(each.served_by == FICKLE for each in its)} users saw its empty page."
        )

    def _promotion(self) -> None:
        stage = self._stage
        self._scene("The good model is promoted")
        _, verdict = stage.command("gate", ROUTE, GOOD)
        self._promote(GOOD)
        for _ in range(_MOST_SEARCHES // 24):
            if self._changes(ChangeKind.WATCH_ENDED):
                break
            stage.ask_all(stage.next_searches(24))
            time.sleep(0.2)
        _expect(
            bool(self._changes(ChangeKind.WATCH_ENDED)), f"the rollout of {GOOD} did not finish"
        )
        found = stage.ask_all(stage.next_searches(100))
        new_usd, old_usd = (verdict[s]["cost_per_request_usd"] for s in ("candidate", "incumbent"))
        self._say(
            f"{GOOD} walked its rollout under guard. It was then first choice for "
            f"{sum(each.assigned == GOOD for each in found)} of {len(found)} searches, and in "
            f"shadow it cost {1 - new_usd / old_usd:.0%} less than {PRIMARY}."
        )

    def _promote(self, candidate: str) -> None:
        code, _ = self._stage.command("promote", ROUTE, candidate)
        _expect(code == 0, f"{candidate} was not promoted")

    def _trickle(self, until: Callable[[], bool], most: int | None) -> list[Found]:
        found: list[Found] = []
        while not until() and (most is None or len(found) < most):
            latest = self._stage.ask(self._stage.next_searches(1)[0])
            found += [latest] if most else []
            time.sleep(max(0, 1 / _SEARCHES_PER_S - latest.took_ms / 1000))
        return found

    def _changes(self, kind: ChangeKind) -> list[Change]:
        return history(self._store, ROUTE, kinds=[kind])

    def _scene(self, title: str) -> None:
        self._scenes += 1
        self._console.print(f"\n{self._scenes}. {title}", style="bold")

    def _say(self, line: str, style: str = "none") -> None:
        width = min(100, self._console.width)
        wrapped = textwrap.fill(
            line, width, initial_indent="   ", subsequent_indent="   ", break_on_hyphens=False
        )
        self._console.print(wrapped, style=style)


def _after_pairs(contender: Any) -> str:
    return f"{contender['name']} after {contender['pairs']} pairs"


def _evidence(report: Any) -> str:
    checks = {check["name"]: check for check in report["checks"]}
    if checks["quality"]["verdict"] == "fail":
        worse = checks["quality"]["candidate"]
        return (
            f"answers fluently, but the judge {report['judge']['model']} found it wrong on "
            f"{worse['count']} of {worse['of']} searches."
        )
    theirs, ours = (checks["empty"][side] for side in ("candidate", "incumbent"))
    return (
        f"gave no books for {theirs['count']} of {theirs['of']} searches, against the primary's "
        f"{ours['count']}."
    )


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise DemoFailed(f"The demo stopped, because {otherwise}.")
