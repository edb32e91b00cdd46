"""The docs stay true to the code."""

import json
import re
import shlex

import jsonschema_rs
import pytest

from tests.support.reference import DOCS, pages
from understudy.gateway.cli.main import build_app
from understudy.policies.config.documents import parse_yaml
from understudy.policies.config.policy import Policy

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_the_references_are_what_make_docs_writes():
    for name, text in pages().items():
        assert (DOCS / name).read_text() == text + "\n", f"{name} is stale: run `make docs`"


def test_the_commands_shown_can_be_parsed():
    scripts = [block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "sh")]
    lines = [
        line
        for script in scripts
        for line in re.findall(r"^understudy (.*?)(?: 2?[|>&].*)?$", script, re.M)
    ]

    assert len(lines) > 15
    for line in lines:
        build_app().parse_args(shlex.split(line, comments=True), exit_on_error=False)


def test_the_policies_shown_are_valid_and_fit_the_schema_for_editors():
    schema = jsonschema_rs.validator_for(json.loads((DOCS / "policy.schema.json").read_text()))
    texts = [(ROOT / "policies/examples/starter.yaml").read_text()]
    texts += [text for page in PAGES for text in blocks(page, "yaml") if "primary:" in text]
    texts = [text for text in texts if re.search("^routes:", text, re.MULTILINE)]

    assert len(texts) > 6
    for text in texts:
        document = parse_yaml(DOCS, text)
        Policy.model_validate(document)
        schema.validate(document)
    assert not schema.is_valid({"routes": {"books": {"primry": "a/b"}}})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_each_page(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists() and (not anchor or anchor in anchors(path)), (target, anchor)
    assert page.parent == ROOT or f"(docs/{page.name})" in PAGES[0].read_text()
