"""`sample.max_mb`, the throttle of a busy route, and each route's share of the queues."""

import shutil
import time
from collections import Counter, deque
from contextlib import closing
from random import Random

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from tests.support.disks import filled
from tests.support.shadow import NEW, OLD, SANITIZER, chat, keep_records, make_policy, record
from tests.support.trials import policy_of
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.records import Choice
from understudy.evaluation.reports.status import status_blocks
from understudy.evaluation.retention import Purged, expire, limit_scores, purge
from understudy.evaluation.samples.cleaner import clean
from understudy.evaluation.samples.lookup import iter_samples, sample_totals
from understudy.evaluation.samples.storage import SAMPLE_BYTES, keep, read_sizes, recount
from understudy.evaluation.samples.throttle import (
    CORE_SHARE,
    SAVED_CPU_S,
    SanitizerBudget,
    Throttle,
)
from understudy.evaluation.status.routes import read_status
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import SCORED, judgements, pair_answers, pairs, samples
from understudy.evaluation.trials.enrolment import enrol, open_trial
from understudy.evaluation.trials.supply import StoredNeeds, note_needs, read_supplies
from understudy.evaluation.trials.trial import answer_rule, find_trial
from understudy.gateway.processes.sample_queue import SampleQueue

MB = 2**20
# Room for twenty.
POLICY = make_policy(sample={"max_mb": 20 * 1900 / MB})
ROUTE = POLICY.routes["books"]


def fill(store, count, start=0):
    texts = (f"{number:03} " + "word " * 170 for number in range(start, start + count))
    keep_records(store, [record(chat(text)) for text in texts], POLICY)


def stored(store):
    found = iter_samples(store, "books", time.time())
    return [int(sample.request["messages"][0]["content"][:3]) for sample in found]


def size_bytes(store):
    with store.read() as db:
        counted = read_sizes(db)["books"]
        assert counted == (db.scalar(sa.select(sa.func.sum(SAMPLE_BYTES))) or 0)
    return counted


def full_with_a_trial(store, scored=0):
    reconcile(store, POLICY, who="test", now=0)
    fill(store, 30)
    variants = ROUTE.variant(OLD), ROUTE.variant(NEW)
    trial = open_trial(store, "books", *variants, answer_rule(ROUTE), time.time())
    enrol(store, [trial.id], time.time())
    with store.write() as db:
        db.execute(pairs.update().where(pairs.c.position < scored).values(state=SCORED))
    return trial, stored(store)


def trimmed(store):
    expire(store, POLICY, time.time())
    return stored(store)


def test_a_full_route_takes_nothing_until_its_oldest_have_made_room(store):
    fill(store, 30)
    held = len(stored(store))

    assert 0.85 <= size_bytes(store) / ROUTE.sample.max_bytes <= 0.9
    assert sample_totals(store, "books").skipped == {"over_max_mb": 30 - held}

    left = trimmed(store)
    assert left == list(range(held))[-len(left) :]
    assert 0.7 < size_bytes(store) / ROUTE.sample.max_bytes <= 0.75
    fill(store, 1, start=99)
    assert stored(store) == [*left, 99]
    purge(store)
    assert size_bytes(store) == 0


def test_samples_that_were_deleted_by_hand_stop_counting(store):
    fill(store, 5)
    with store.write() as db:
        db.execute(samples.delete())

    recount(store, "books")

    assert size_bytes(store) == 0


def test_nothing_is_erased_that_an_open_trial_has_yet_to_replay_or_that_it_quotes(store):
    trial, before = full_with_a_trial(store, scored=5)
    assert trimmed(store) == before

    note_needs(store, trial.id, StoredNeeds(pairs=False))

    left = trimmed(store)
    assert len(left) < len(before)
    assert left[:5] == before[:5]


def test_a_trial_that_has_scored_all_there_is_room_for_gives_up_only_what_is_judged(store):
    trial, before = full_with_a_trial(store, scored=99)
    note_needs(store, trial.id, StoredNeeds(judges=frozenset({"judge"})))
    assert trimmed(store) == before

    with store.write() as db:
        judged = judgements.insert().values(trial_id=trial.id, fingerprint="judge", state="judged")
        db.execute(judged, [{"position": position} for position in range(1, 10)])

    left = trimmed(store)
    assert left[0] == 0 and 1 not in left


def test_a_small_call_site_keeps_its_samples_and_its_trial_may_look_for_more(sqlite_store):
    trial, before = full_with_a_trial(sqlite_store)
    first = next(iter_samples(sqlite_store, "books", time.time())).id
    note_needs(sqlite_store, trial.id, StoredNeeds(pairs=False, sample_ids=frozenset({first})))

    left = trimmed(sqlite_store)
    assert left[0] == 0 and len(left) < len(before)

    note_needs(sqlite_store, trial.id, StoredNeeds(pairs=False, sample_ids=frozenset()))
    assert read_supplies(sqlite_store, "books", ROUTE)[0].wants == 1000
    note_needs(sqlite_store, trial.id, StoredNeeds(pairs=False))
    assert read_supplies(sqlite_store, "books", ROUTE)[0].wants == 0


def test_scores_past_their_limit_go_by_the_trial_and_the_current_one_last(store):
    def scored():
        with store.read() as db:
            return set(db.scalars(sa.select(pairs.c.trial_id)))

    current, _ = full_with_a_trial(store, scored=99)
    variants, rule = (ROUTE.variant(OLD), ROUTE.variant("lab/dropped")), answer_rule(ROUTE)
    dropped = open_trial(store, "books", *variants, rule, time.time())
    enrol(store, [dropped.id], time.time())

    limit_scores(store, POLICY, time.time())
    assert scored() == {current.id, dropped.id}
    limit_scores(store, POLICY, time.time(), most_bytes=15_000)
    assert scored() == {current.id}
    assert find_trial(store, "books", *variants, rule) is None
    limit_scores(store, POLICY, time.time(), most_bytes=1000)
    assert scored() == set()


def test_status_says_that_samples_wait_only_while_their_trial_wants_them(sqlite_store):
    def shown():
        return str(list(status_blocks(read_status(sqlite_store, POLICY, time.time()))))

    trial, kept = full_with_a_trial(sqlite_store, scored=5)
    assert f"5 scored, {len(kept) - 5} waiting" in shown()

    note_needs(sqlite_store, trial.id, StoredNeeds(pairs=False))
    assert f"5 scored, {len(kept) - 5} not replayed" in shown()


def test_new_call_sites_get_samples_on_a_full_route_and_displace_nothing_that_is_needed(store):
    def offer(name, choices):
        sample = clean(record(f"{name} " + "word " * 170), SANITIZER)
        made = [
            replace(sample, request_id=f"{name} {n}", choice=it) for n, it in enumerate(choices)
        ]
        kept = [fate for _, fate in keep(store, policy, made, time.time())].count("kept")
        expire(store, policy, time.time())
        return kept

    policy = make_policy(sample={"max_mb": 200 * 1900 / MB})
    route, firsts = policy.routes["books"], [Choice(1, True, n, True) for n in range(1, 21)]
    reconcile(store, policy, who="test", now=0)
    variants = route.variant(OLD), route.variant(NEW)
    open_trial(store, "books", *variants, answer_rule(route), time.time())
    usual = offer(100, [Choice()] * 200) + offer(101, [Choice(1, True)] * 50)

    of_sites = [offer(name, firsts) for name in (102, 103, 104)]

    assert of_sites[0] >= 10 and min(of_sites) >= 2
    assert len(stored(store)) == usual + sum(of_sites)
    assert size_bytes(store) <= route.sample.max_bytes
    # The rest of their time was turned away, so they must count in no rate.
    with store.read() as db:
        assert db.scalar(sa.select(sa.func.sum(samples.c.stands_for))) == usual


def test_a_quick_trials_answers_make_way_and_not_the_samples_that_a_slow_one_needs(store):
    policy = make_policy(
        sample={"max_mb": ROUTE.sample.max_mb},
        shadow={"candidates": [NEW, "lab/slow"], "max_usd_per_day": 1},
    )
    quick, before = full_with_a_trial(store, scored=99)
    reconcile(store, policy, who="test", now=1)
    variants = ROUTE.variant(OLD), ROUTE.variant("lab/slow")
    open_trial(store, "books", *variants, answer_rule(ROUTE), time.time())
    with store.write() as db:
        answers = sa.select(samples.c.id, sa.literal(quick.id), sa.literal(bytes(3000)))
        db.execute(pair_answers.insert().from_select(["sample_id", "trial_id", "answers"], answers))
    recount(store, "books")

    expire(store, policy, time.time())

    assert stored(store) == before
    assert size_bytes(store) <= ROUTE.sample.max_bytes


def test_a_purge_frees_a_full_disk_that_nothing_has_open(disk):
    with closing(Store(f"sqlite:///{disk}/db")) as store:
        store.prepare()
        store.backend.keep_reserve()
        sample = clean(record("Large"), SANITIZER)
        large = [replace(sample, request_id=str(n), exchange=bytes(MB // 2)) for n in range(16)]
        keep(store, make_policy(), large, time.time())

    with filled(disk), closing(Store(str(store))) as store:
        store.prepare()

        assert purge(store) == Purged(16, overwritten=True)
        assert shutil.disk_usage(disk).free > 8 * MB


def sampled_each_second(per_s, sample_bytes, seconds, wanted=0):
    throttle, random, share, taken = Throttle(), Random(1), 1, []
    for _ in range(seconds):
        throttle.offer(per_s)
        taken.append(int(per_s * share + random.random()))
        for _ in range(taken[-1]):
            throttle.spend(sample_bytes)
        share = throttle.chance(500 * MB, 1, wanted)
    return taken


@pytest.mark.parametrize(("per_s", "sample_bytes"), [(1000, 5000), (10, 200_000)])
def test_a_busy_route_settles_at_its_limit_once_a_day(per_s, sample_bytes):
    taken = sampled_each_second(per_s, sample_bytes, 7200)

    assert taken[0] == per_s
    assert sum(taken[3600:]) * 24 * sample_bytes / MB == pytest.approx(500, rel=0.2)


def test_samples_that_still_wait_for_the_sanitizer_count_against_the_throttle():
    throttle = Throttle()
    throttle.offer(6000)
    for _ in range(6000):
        throttle.hold(10_000)

    assert throttle.chance(500 * MB, 1, wanted=1000) < 0.01


def test_a_quiet_route_keeps_everything_and_a_trial_gets_what_it_wants():
    assert set(sampled_each_second(1, 5000, 7200)) == {1}
    assert sampled_each_second(1000, 5000, 100, wanted=600)[-1] == pytest.approx(60, abs=1)


def sanitized(routes, seconds, core_s=1.0):
    """Each route is its requests a second, and a sample's seconds of CPU. The sanitizer can get
    `core_s` each second. Gives the samples that were taken, the CPU used and the fullest queue."""
    budget, random, ceilings = SanitizerBudget(), Random(1), {}
    waiting, taken, used_s, longest, free_s = deque(), Counter(), 0, 0, 0
    for _ in range(seconds):
        for name, (per_s, _) in routes.items():
            budget.offer(name, offered := int(per_s + random.random()))
            for _ in range(int(offered * ceilings.get(name, 1) + random.random())):
                budget.hold(name, 10_000)
                waiting.append(name)
                taken[name] += 1
        longest, free_s = max(longest, len(waiting)), min(free_s, 0) + core_s
        while waiting and free_s > 0 and not budget.is_spent:
            cpu_s = routes[name := waiting.popleft()][1]
            budget.spend(name, 10_000, cpu_s)
            budget.hold(name, -10_000)
            used_s, free_s = used_s + cpu_s, free_s - cpu_s
        ceilings = budget.ceilings(1)
    return taken, used_s, longest


def test_busy_routes_share_a_tenth_of_a_core_equally_and_a_quiet_one_keeps_everything():
    routes = {"quiet": (1, 0.005), "many": (500, 0.005), "long": (20, 0.05)}

    taken, used_s, _ = sanitized(routes, 1000)

    assert used_s == pytest.approx(SAVED_CPU_S + CORE_SHARE * 1000, rel=0.02)
    assert taken["quiet"] == 1000
    assert taken["many"] * 0.005 == pytest.approx(taken["long"] * 0.05, rel=0.15)


@pytest.mark.parametrize("core_s", [1, 0.01, 0], ids=["free", "starved", "stalled"])
def test_two_hundred_routes_send_only_what_the_sanitizer_gets_through(core_s):
    taken, _, longest = sanitized(dict.fromkeys(range(200), (0.5, 0.02)), 200, core_s)

    # The queue turns samples away from 64 MiB on.
    assert longest * 10_000 < 64 * MB and len(taken) == 200


@pytest.mark.anyio
async def test_routes_with_huge_prompts_take_neither_the_room_nor_the_turn_of_another(sqlite_store):
    policy = policy_of({name: {"primary": OLD} for name in ("huge", "vast", "books")})
    queue = SampleQueue(sqlite_store, lambda: policy)
    for greedy in [record("x" * 2 * MB, route=name) for name in ("huge", "vast")] * 100:
        queue.add(greedy)

    for _ in range(30):
        queue.add(record("Short"))

    queue.write()
    assert sample_totals(sqlite_store, "huge").skipped["queue_full"] > 75
    assert sample_totals(sqlite_store, "books").skipped == {}
    first_turns = [job[0].route for _ in range(3) for job in queue._next_jobs()]
    assert first_turns.count("books") == 30
