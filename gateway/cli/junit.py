"""The report as JUnit XML: for each model, a test suite of its checks and one of its cases."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from understudy.evaluation.reports.suites import conclusion, reasons
from understudy.evaluation.scoring.scorers.base import ScoreStatus
from understudy.evaluation.statistics.verdict import Verdict
from understudy.evaluation.suites.report import ModelReport, RunReport
from understudy.evaluation.suites.results import CaseResult
from understudy.evaluation.units import printable

_OF_VERDICT = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error"}
_OF_STATUS = {
    ScoreStatus.MISSED: "failure",
    ScoreStatus.ERROR: "error",
    ScoreStatus.NOT_APPLICABLE: "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(report: RunReport) -> bytes:
    root = Element("testsuites", name=_text(report.suite))
    if report.stopped:
        suite = SubElement(root, "testsuite", name=_text(report.suite))
        _add_test(suite, "spend cap", "error", conclusion(report).text)
    for model in report.models:
        if model.checks:
            suite = SubElement(root, "testsuite", name=_text(f"{report.suite} {model.name} checks"))
            for check in model.checks:
                _add_test(suite, check.name, _OF_VERDICT.get(check.verdict), check.detail)
        suite = SubElement(root, "testsuite", name=_text(f"{report.suite} {model.name} cases"))
        for result in model.results:
            _add_result(suite, model, result, report.trials)
    for holder in (*root, root):
        holder.set("tests", str(len(list(holder.iter("testcase")))))
        for count, tag in _COUNTS.items():
            holder.set(count, str(len(list(holder.iter(tag)))))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _add_result(suite: Element, model: ModelReport, result: CaseResult, trials: int) -> None:
    tag = _OF_STATUS.get(result.status)
    message = "; ".join(f"{name}: {note}" for name, note in reasons(result))
    if tag and model.verdict in (Verdict.PASS, None):
        # CI would otherwise show a run that passed as broken.
        tag, message = "skipped", f"tolerated: {message}" if message else "no scorer applies"
    name = f"{result.case} (trial {result.trial})" if trials > 1 else result.case
    test = _add_test(suite, name, tag, message)
    test.set("time", f"{sum(result.latencies_ms) / 1000:.3f}")
    if tag and result.input:
        test[0].text = _text(f"input: {result.input}\nanswer: {result.answer}")


def _add_test(suite: Element, name: str, tag: str | None, message: str) -> Element:
    test = SubElement(suite, "testcase", classname=suite.attrib["name"], name=_text(name))
    if tag:
        SubElement(test, tag, message=_text(message))
    return test


def _text(text: str) -> str:
    """XML 1.0 has no way to write a control character, or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
