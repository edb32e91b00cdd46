import time
from random import Random

from tests.support.shadow import NEW, OLD, chat, keep_records, make_policy, questions, record
from understudy.evaluation.retention import purge
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.store.tables import SCORED, pairs
from understudy.evaluation.trials.counts import MeanCost, SampleCounts, count_samples, mean_cost
from understudy.evaluation.trials.enrolment import enrol, open_trial
from understudy.evaluation.trials.faults import Obstacle, Ruling
from understudy.evaluation.trials.pairs import Demand, PairQueue, Settlement, put_back
from understudy.evaluation.trials.trial import (
    Pair,
    Side,
    Stop,
    answer_rule,
    count_trials,
    end_trial,
    find_trial,
    load_pairs,
    load_texts,
)
from understudy.policies.answers import Answer, Outcome
from understudy.policies.routing import Variant

INCUMBENT, CANDIDATE = Variant(OLD, OLD), Variant("new", NEW, system_prompt="Be brief \0")


def begin(store, candidate=CANDIDATE, rule="rule"):
    return open_trial(store, "books", INCUMBENT, candidate, rule, time.time())


def claim(store, trial, count=1000, holder="a", now=0):
    enrol(store, [trial.id], time.time())
    return PairQueue(store, "books", holder, 10).claim([Demand(trial)], count, now)


def settle(store, jobs, holder="a", obstacle=None):
    sides = Side(Outcome.OK, 1, cost_usd=0.5), Side(Outcome.EMPTY, 2, cost_usd=0.25)
    settlements = [
        Settlement(
            job.trials[0].id,
            job.sample_id,
            Ruling(SCORED, obstacle),
            Pair(job.sample_id, job.sampled_at, 0, False, *sides),
            (Answer("old"), Answer("new")),
        )
        for job in jobs
    ]
    return len(PairQueue(store, "books", holder, 10).settle(settlements, 0))


def buckets_of(store, *batches):
    trial = begin(store)
    for records in batches:
        keep_records(store, records)
        enrol(store, [trial.id], time.time())
    return count_samples(store, trial)


def test_a_trial_belongs_to_both_fingerprints_and_the_answer_rule(store):
    trial = begin(store)
    routes = {}, {"answer": {"requires": "books"}}, {"gate": {"agree_on": "books"}}

    assert find_trial(store, "books", INCUMBENT, CANDIDATE, "rule") == trial == begin(store)
    assert trial.candidate == CANDIDATE
    assert find_trial(store, "books", CANDIDATE, INCUMBENT, "rule") is None
    assert len({trial.id, begin(store, rule="other").id, begin(store, Variant("new", NEW)).id}) == 3
    assert count_trials(store, "books") == 3
    assert len({answer_rule(make_policy(**route).routes["books"]) for route in routes}) == 3


def test_empty_if_is_part_of_the_answer_rule_only_where_it_is_set():
    unset, patterned = (
        answer_rule(make_policy(answer={"empty_if": each}).routes["books"]) for each in ([], "^No")
    )

    assert unset == "95cb9b4f84ceff13" != patterned


def test_pairs_only_ever_grow_at_the_end_whatever_is_late_lost_or_erased(store):
    random, trial, start = Random(4), begin(store), time.time()
    shown, open_jobs, kept = [], [], 0
    for step in range(120):
        action = random.choice(["keep", "keep", "claim", "settle", "settle", "put back"])
        if step % 50 == 49:
            purge(store, user="u1")
        elif action == "keep":
            at, user = start - random.uniform(0, 1000), f"u{random.randrange(4)}"
            kept += len(keep_records(store, [record(f"Question {step}", at=at, user=user)]))
        elif action == "claim":
            open_jobs += claim(store, trial, 3)
        elif open_jobs:
            job = open_jobs.pop(random.randrange(len(open_jobs)))
            if action == "settle":
                settle(store, [job])
            else:
                PairQueue(store, "books", "a", 10).settle(put_back(job), 0)
        now_shown, buckets = load_pairs(store, trial), count_samples(store, trial)
        assert now_shown[: len(shown)] == shown
        assert buckets.scored + buckets.waiting + sum(buckets.skipped.values()) == kept
        shown = now_shown

    settle(store, open_jobs + claim(store, trial))
    assert len(load_pairs(store, trial)) == count_samples(store, trial).scored > len(shown) > 0


def test_pairs_come_in_the_order_sampled_and_not_before_those_ahead_of_them(store):
    now, trial = time.time(), begin(store)
    for age_s in (1, 3, 2):
        keep_records(store, [record(f"Question {age_s}", at=now - age_s)])
    first, second, third = claim(store, trial)

    settle(store, [third, second])
    assert load_pairs(store, trial) == []
    settle(store, [first])

    assert [pair.sampled_at for pair in load_pairs(store, trial)] == [now - 3, now - 2, now - 1]
    assert mean_cost(store, trial) == MeanCost(3, 0.5, 0.25)


def test_a_lease_that_runs_out_passes_on_and_its_old_holder_scores_nothing(store):
    trial = begin(store)
    keep_records(store, questions(2))
    renewed, abandoned = claim(store, trial)
    PairQueue(store, "books", "a", 10).renew([renewed.sample_id], now=8)

    assert claim(store, trial, holder="b", now=9) == []
    assert claim(store, trial, holder="b", now=11) == [abandoned]
    assert settle(store, [renewed, abandoned]) == 1
    assert [settle(store, [abandoned], holder="b") for _ in range(2)] == [1, 0]


def test_identical_requests_count_once(store):
    first = [record("Dune?", user="a"), record(chat("Dune?", stream=True))]
    later = [record(chat("Dune?", user="b"), user="b"), record("Emma?")]

    assert buckets_of(store, first, later) == SampleCounts(0, 2, {"repeat": 2})


def test_a_conversation_is_one_observation(store):
    turns = "Dune?", "Yes", "More?", "No", "Sure?"
    marked = [{"type": "text", "text": "Dune?", "cache_control": {"type": "ephemeral"}}]
    first = [record(chat(marked)), record("Emma?", session="s"), record("Kim?", session="s")]
    later = [record(chat(*turns[:3])), record(chat(*turns))]

    assert buckets_of(store, first, later) == SampleCounts(0, 2, {"same_conversation": 3})


def test_a_shared_opening_does_not_make_a_conversation(sqlite_store):
    few_shot = [record(chat("Example", "Its answer", question)) for question in ("Dune?", "Emma?")]
    greetings = [record("Hello", user="a"), record(chat("Hello", "Hi", "Kim?"), user="b")]

    assert buckets_of(sqlite_store, few_shot, greetings) == SampleCounts(0, 4, {})


def test_one_user_gives_twenty_pairs_and_requests_without_a_user_any_number(store):
    theirs = [record(f"Mine {number}", user="a") for number in range(25)]

    buckets = buckets_of(store, theirs[:15], theirs[15:], questions(30))

    assert buckets == SampleCounts(0, 50, {"user_limit": 5})


def test_a_later_trial_uses_only_newer_samples_even_when_old_ones_come_late(store):
    now, first = time.time(), begin(store)
    keep_records(store, [record("Before", at=now - 2)])
    end_trial(store, "books", CANDIDATE.fingerprint, now - 1)
    assert claim(store, first) == []
    assert find_trial(store, "books", INCUMBENT, CANDIDATE, "rule") is None

    second = begin(store)
    keep_records(store, [record("Late", at=now - 2), record("After", at=now)])

    assert [job.sampled_at for job in claim(store, second)] == [now]
    assert count_samples(store, second) == SampleCounts(0, 1, {"older_than_trial": 1})
    assert len(claim(store, begin(store, Variant("x", "lab/other")))) == 3


def test_an_expired_sample_is_not_replayed_even_before_it_is_erased(store):
    trial = begin(store)
    keep_records(store, [record("Old")])
    enrol(store, [trial.id], time.time())
    leases = PairQueue(store, "books", "one", 20)

    assert leases.claim([Demand(trial)], 1, time.time() + 15 * DAY_S) == []
    assert len(leases.claim([Demand(trial)], 1, time.time())) == 1


def test_scores_outlive_the_text_and_forget_whose_they_were(store):
    trial = begin(store)
    keep_records(store, [record(text, user="a") for text in ("Scored", "In flight")])
    scored, in_flight = claim(store, trial)
    settle(store, [scored])
    keep_records(store, [record("Never enrolled", user="a")])
    both, now = [scored.sample_id, in_flight.sample_id], time.time()
    assert load_texts(store, trial, both, now + 15 * DAY_S) == {}
    [text] = load_texts(store, trial, both, now).values()
    assert (text.request, text.incumbent.text, text.candidate.text) == (
        chat("Scored"),
        "old",
        "new",
    )

    purge(store, user="a")

    assert settle(store, [in_flight]) == 0
    assert load_texts(store, trial, both, now) == {}
    assert len(load_pairs(store, trial)) == 1
    assert count_samples(store, trial) == SampleCounts(1, 0, {"erased": 2})
    with store.read() as db:
        assert {row.user_hash for row in db.execute(pairs.select())} == {None}


def test_only_rejections_that_are_neighbours_stop_a_trial(store):
    trial, obstacle = begin(store), Obstacle(Stop("Cause.", "Fix."))
    keep_records(store, questions(10))
    jobs = claim(store, trial)

    settle(store, jobs[:4] + jobs[5:7] + jobs[8:], obstacle=obstacle)
    settle(store, [jobs[4]])
    assert begin(store).stop is None
    settle(store, [jobs[7]], obstacle=obstacle)

    assert begin(store).stop == obstacle.stop
