import json
import time

import pytest

from tests.support.shadow import chat, keep_records, policy_document, record, stored_bytes
from tests.support.trials import add_trial, asking, side, write_policy
from understudy.policies.answers import Answer, Outcome

STEERING = "Dune \x1b[2J[bold]or[/bold] \u202eBeloved?"


@pytest.fixture
def kept(sqlite_store, tmp_path):
    (tmp_path / "understudy.yaml").write_text(json.dumps(policy_document()))
    records = [
        record("marmalade", user="cust-88231", at=time.time() - 3 * 86_400),
        record(STEERING, answer=Answer(), outcome=Outcome.EMPTY),
        record({"input": "Why?"}, format="responses", answer=None, outcome=Outcome.CANCELLED),
        record(chat("News?", plugins=[{"id": "web"}])),
    ]
    keep_records(sqlite_store, records)
    return records


def test_list_shows_the_newest_first_and_what_was_skipped(understudy, kept):
    listed = understudy("samples", "list").out

    assert listed.index("Why?") < listed.index("Dune") < listed.index("marmalade")
    assert "books: 3 stored; skipped: 1 server_tools" in listed
    newest = json.loads(understudy("samples", "list", "books", "--limit", 1, "--json").out)
    assert [sample["id"] for sample in newest["samples"]] == [3]


def test_an_empty_list_says_what_to_do(understudy, tmp_path):
    (tmp_path / "understudy.yaml").write_text(json.dumps(policy_document()))

    assert "Set `sample.percent` or `shadow`" in understudy("samples", "list").out


@pytest.mark.parametrize("command", [["list"], ["show", 2], ["export", "books"]])
def test_stored_text_cannot_steer_the_terminal(understudy, kept, command):
    shown = understudy("samples", *command).out

    assert "[bold]or[/bold]" in shown
    assert not {"\x1b", "\u202e"} & set(shown)


def test_show_finds_a_sample_by_its_requests_id(understudy, kept):
    shown = json.loads(understudy("samples", "show", kept[0].id, "--json").out)

    assert (shown["request"], shown["answer"]) == (chat("marmalade"), {"text": "An answer"})


def test_export_prints_a_line_with_request_and_answer_for_each(understudy, kept):
    def exported(*filters):
        lines = understudy("samples", "export", "books", *filters).out.splitlines()
        return [(each["request"], each["answer"]) for each in map(json.loads, lines)]

    assert exported()[2] == ({"input": "Why?"}, None)
    assert exported("--outcome", "empty") == [(chat(STEERING), {})]
    assert exported("--user", "cust-88231") == exported()[:1]


@pytest.mark.parametrize(
    ("which", "erased"),
    [(["--user", "cust-88231"], 1), (["--older-than", "2d"], 1), (["books"], 3), (["--all"], 3)],
)
def test_purge_erases_by_user_age_or_route(understudy, kept, tmp_path, which, erased):
    ran = understudy("samples", "purge", *which, "--json")

    assert (ran.code, json.loads(ran.out)["samples"]) == (0, erased)
    assert b"marmalade" not in stored_bytes(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["purge"], "Say what to erase"),
        (["purge", "--user", ""], "Say what to erase"),
        (["purge", "--all", "--user", "a"], "--all alone"),
        (["purge", "--older-than", "7"], "Give a unit"),
        (["purge", "boks"], "Did you mean books?"),
        (["export", "boks"], "Did you mean books?"),
        (["show", "9" * 30], "samples list"),
    ],
)
def test_a_mistake_erases_nothing_and_says_what_to_do(understudy, kept, arguments, advice):
    ran = understudy("samples", *arguments)

    assert (ran.code, advice in ran.err) == (3, True)
    assert "3 stored" in understudy("samples", "list").out


def test_show_marks_each_stand_in_with_its_kind(understudy, sqlite_store, kept):
    keep_records(sqlite_store, [said := record("Ask Marta Nowak\nmarta@wp.pl")])

    shown = understudy("samples", "show", said.id).out

    assert r"Ask ⟦name:Avery⟧ ⟦name:Ellison⟧\n⟦email:person1@example.com⟧" in shown


def test_show_and_export_give_each_replay(understudy, sqlite_store, tmp_path):
    texts = [(asking("Dune?"), Answer("By Herbert"), Answer("By Asimov"))]
    policy = write_policy(tmp_path)
    add_trial(sqlite_store, policy, [side(schema_valid=False)], at=time.time(), texts=texts)

    exported = json.loads(understudy("samples", "export", "books").out)
    [pair] = exported["replays"]
    assert [pair[it]["answer"]["text"] for it in ("incumbent", "candidate")] == [
        "By Herbert",
        "By Asimov",
    ]
    shown = understudy("samples", "show", exported["id"]).out
    assert "candidate: lab-b/new, ok. It breaks the response schema." in shown and "Asimov" in shown
