from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from tests.support.suites import YES

HOSTILE = "<img src=x> [a](http://b.test) | `c` **d** [red]e\x1b[2J\0\uffff\n```\n# f\n::error::g"


def test_text_from_cases_and_models_stays_text(bench):
    bench.suite([{"id": HOSTILE, "input": HOSTILE, "tags": [HOSTILE], "expected": "yes"}])
    bench.model(text=HOSTILE)

    ran = bench.live("--markdown", "out/report.md", "--junit", "out/report.xml")

    assert "[red]e\\x1b[2J" in ran.out
    assert "\x1b" not in ran.out
    assert not [line for line in ran.out.splitlines() if line.lstrip().startswith("::")]
    html = MarkdownIt().enable("table").render(Path("out/report.md").read_text())
    for markup in ("<img", "<a ", "<h1", "<strong>d", "<code>c"):
        assert markup not in html
    assert "<td>&lt;img src=x&gt; [a](http://b.test) | `c` **d**" in html
    [_, miss] = ElementTree.parse("out/report.xml").iter("failure")
    assert "<img src=x>" in miss.text


def test_junit_fails_exactly_when_the_run_does(bench):
    def counts(*arguments):
        code = bench.eval("--model", "a/one", "--junit", "j.xml", *arguments).code
        root = ElementTree.parse("j.xml").getroot()
        return code, *(int(root.get(key)) for key in ("failures", "errors", "skipped"))

    bench.model(text="yes", rules=[{"when": "question 1", "text": "no"}])
    assert counts("--max-cost", 1) == (0, 0, 0, 1)
    assert counts("--max-cost", 0) == (2, 0, 1, 0)
    bench.suite(YES[:1])
    assert counts("--max-cost", 1) == (1, 2, 0, 0)


def test_each_miss_stands_beside_its_case(bench):
    bench.model(text="yes", rules=[{"when": "question 2", "text": "no"}])
    out = " ".join(bench.live().out.split())
    assert "c2 input question 2 answer no right expected 'yes', got 'no'" in out
    assert "right a/one 3/4 (75%) 30-95%" in out
