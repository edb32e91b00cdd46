import json
import time
from collections import Counter
from random import Random

import pytest

from tests.support import logs
from tests.support.logs import ANSWER, AT, write_jsonl
from tests.support.shadow import NEW, OLD, Lab, chat, make_policy, policy_document, stored_bytes
from tests.support.simulator import simulate
from understudy.evaluation.gate.ranking import rank
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.samples.importing import import_logs
from understudy.evaluation.samples.lookup import iter_samples
from understudy.evaluation.samples.storage import read_sizes, results_since
from understudy.evaluation.samples.volume import logged_rate, note_logged
from understudy.evaluation.trials.counts import count_samples
from understudy.evaluation.trials.enrolment import enrol, open_trial
from understudy.evaluation.trials.trial import end_trial
from understudy.policies.routing import Variant


@pytest.fixture
def run(understudy, tmp_path):
    def command(*arguments, **route):
        (tmp_path / "understudy.yaml").write_text(
            json.dumps(policy_document(match=[logs.MODEL], **route))
        )
        return understudy("samples", *arguments)

    return command


def bring(store, folder, rows, **route):
    log = write_jsonl(folder / "log.jsonl", rows)
    return import_logs(store, make_policy(match=[logs.MODEL], **route), "books", [log], time.time())


def kept(store):
    return list(iter_samples(store, "books", time.time()))


def enrolled(store):
    trial = open_trial(store, "books", Variant(OLD, OLD), Variant(NEW, NEW), "rule", time.time())
    enrol(store, [trial.id], time.time())
    return count_samples(store, trial)


def test_an_old_log_becomes_sanitized_samples_once_whatever_file_it_comes_in(run, tmp_path):
    rows = logs.litellm(1) + logs.litellm(2)

    first = run("import", "books", write_jsonl(tmp_path / "may.jsonl", rows))
    again = run("import", "books", logs.write_csv(tmp_path / "may.csv", rows), "--json")

    assert "Imported 2 of 2 rows into books, read as LiteLLM" in first.out
    assert "logged 2026-05-28" in first.out
    assert (again.code, json.loads(again.out)["kept"]) == (0, 0)
    listed = json.loads(run("list", "--user", "reader-1", "--json").out)["samples"]
    assert [(it["answer"]["text"], it["logged_at"]) for it in listed] == [
        (ANSWER["content"], AT)
    ] * 2
    assert listed[0]["request"]["tools"] == logs.TOOLS
    assert b"A sea story" in stored_bytes(tmp_path)
    assert not any(raw in stored_bytes(tmp_path) for raw in (b"ada@mail.org", b"reader-1"))


def test_exported_samples_can_be_imported_elsewhere_with_their_answers(run, tmp_path):
    run("import", "books", write_jsonl(tmp_path / "log.jsonl", [logs.plain(1)[0] | {"time": 0.4}]))
    (tmp_path / "export.jsonl").write_text(run("export", "books").out)
    run("purge", "--all")

    run("import", "books", "export.jsonl")

    [sample] = json.loads(run("list", "--json").out)["samples"]
    assert (sample["answer"]["text"], sample["logged_at"]) == (ANSWER["content"], AT)


def test_skipped_rows_are_counted_by_cause_with_a_line_and_never_twice(run, tmp_path, sqlite_store):
    cut = chat("A long ... (litellm_truncated skipped 900 chars) ... story")
    image = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}
    log = write_jsonl(tmp_path / "log.jsonl", [chat("One"), {"a": 1}, cut, image, chat("One"), {}])
    log.write_text(log.read_text() + '{"messages": [\n')

    skipped = json.loads(run("import", "books", "log.jsonl", "--json").out)["skipped"]
    again = run("import", "books", "log.jsonl")

    assert {cause: (it["rows"], it["place"]) for cause, it in skipped.items()} == {
        "no_request": (2, "log.jsonl:2"),
        "cut_in_log": (1, "log.jsonl:3"),
        "media": (1, "log.jsonl:4"),
        "duplicate": (1, "log.jsonl:5"),
        "unreadable": (1, "log.jsonl:7"),
    }
    assert "1 unreadable. log.jsonl:7: is not valid JSON" in again.out
    assert results_since(sqlite_store, "books", 0) == {"kept": 1, "cut_in_log": 1, "media": 1}
    assert "not logged" in run("list").out


def test_a_file_with_no_request_or_with_a_fault_stores_nothing_and_exits_3(run, tmp_path):
    (tmp_path / "cut.json").write_text(json.dumps([chat("One"), chat("Two")])[:-9])
    write_jsonl(tmp_path / "out.jsonl", logs.batch(1)[:1])

    cut, output, missing = (run("import", "books", it) for it in ("cut.json", "out.jsonl", "none"))

    assert [cut.code, output.code, missing.code] == [3, 3, 3]
    assert "cut.json:1: is not valid JSON" in cut.err
    assert "input file along with its output file" in output.out
    assert "0 stored" in run("list").out


def test_only_the_routes_own_models_are_imported_however_the_log_spells_them(run, tmp_path):
    own = [
        f"openrouter/{logs.MODEL}",
        "gpt-5.4-mini-2026-03-17",
        "azure/gpt-5.4-mini",
        OLD,
        "books",
    ]
    rows = [chat(f"For {it}", model=it) for it in (*own, "openai/gpt-4o-mini", "gpt-5.4")]
    rows.append(chat("Alias", model="smart", response=logs.REPLY | {"model": logs.MODEL}))

    result = json.loads(run("import", "books", write_jsonl(tmp_path / "l", rows), "--json").out)

    assert (result["kept"], result["skipped"]["other_model"]["rows"]) == (6, 2)
    assert "asks for openai/gpt-4o-mini" in result["skipped"]["other_model"]["problem"]


def test_a_conversation_gives_one_turn_in_whatever_order_it_was_logged(store, tmp_path):
    said = [[f"Question {n}", "Which?", "The red one", "This?", "Yes"] for n in range(10)]
    rows = [chat(*texts[:length]) for texts in said for length in (1, 3, 5)]
    Random(1).shuffle(rows)

    result = bring(store, tmp_path, rows)

    assert (result.kept, result.conversations) == (30, 10)
    counts = enrolled(store)
    assert (counts.waiting, counts.skipped) == (10, {"same_conversation": 20})


def test_a_log_that_does_not_fit_gives_a_fair_draw_in_a_fair_order(sqlite_store, tmp_path):
    # Sorted, with the short requests first and a small call site last.
    rows = [chat(f"short {n}") for n in range(300)]
    rows += [chat(f"long {n} " + "and so on " * 100) for n in range(300)]
    rows += [chat(f"rare {n}", tools=logs.TOOLS) for n in range(3)]

    result = bring(sqlite_store, tmp_path, rows, sample={"max_mb": 0.4})
    again = bring(sqlite_store, tmp_path, rows, sample={"max_mb": 0.4})

    texts = [it.request["messages"][0]["content"].split()[0] for it in kept(sqlite_store)]
    kinds = Counter(texts)
    assert result.kept + result.skipped["over_max_mb"].rows == 603
    assert 0.7 < stored_mb(sqlite_store) / 0.4 < 0.86
    assert 0.75 < kinds["long"] / kinds["short"] < 1.25
    assert 15 < texts[:60].count("long") < 45
    assert (kinds["rare"], again.kept) == (3, 0)


def test_a_month_counts_every_logged_request_once_and_no_stray_stretches_it(store, tmp_path):
    def month():
        return rank(store, make_policy(), "books", time.time()).requests_per_month

    image = [{"type": "image_url", "image_url": {}}]
    # Ten a day for a week, of which a third can be kept.
    rows = [chat(image if n % 3 else f"No. {n}", timestamp=AT + n * 8640) for n in range(70)]
    strays = [chat("Stray", timestamp=AT - days * 86_400) for days in (200, 100, 50)]

    for log in (rows[:50], rows[30:], rows + strays):
        bring(store, tmp_path, log)
        assert month() == pytest.approx(300, rel=0.05)


def test_busy_days_are_counted_from_few_hashes(sqlite_store):
    rng = Random(1)
    requests = [(AT + n * 10, rng.randbytes(8).hex()) for n in range(30_000)]

    for log in (requests[::2], requests):
        note_logged(sqlite_store, "books", log, AT + 1)

    with sqlite_store.read() as db:
        assert logged_rate(db, "books", AT) == pytest.approx(0.1, rel=0.05)


def stored_mb(store):
    with store.read() as db:
        return read_sizes(db)["books"] / 2**20


def test_requests_from_before_a_trial_ended_are_not_made_new_by_importing_them(store, tmp_path):
    end_trial(store, "books", Variant(NEW, NEW).fingerprint, AT + 10)

    bring(store, tmp_path, [chat("Old", timestamp=AT), chat("New", timestamp=AT + 20)])

    counts = enrolled(store)
    assert (counts.waiting, counts.skipped) == (1, {"older_than_trial": 1})


@pytest.mark.anyio
async def test_the_gate_and_status_say_that_the_evidence_is_imported(
    sqlite_store, tmp_path, understudy
):
    with simulate({OLD: {}, NEW: {}}) as upstream:
        lab = Lab(sqlite_store, upstream)
        bring(sqlite_store, tmp_path, logs.langfuse(1) + logs.langfuse(2))
        await lab.score([])
    (tmp_path / "understudy.yaml").write_text(json.dumps(policy_document()))

    report = assess(sqlite_store, lab.policy, "books", NEW, now=AT + 30 * 86_400)

    assert "evidence is imported, from requests logged 2026-05-28" in report.notes[0]
    assert "30 days ago" in report.notes[0]
    assert "2 of them are imported" in understudy("status").out
    assert ANSWER["content"] not in json.dumps(
        [call.body for call in upstream.calls if call.method == "POST"]
    )
