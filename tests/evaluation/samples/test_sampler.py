"""A route that is throttled or full still shows its trials all of its traffic."""

import time
from random import Random

import pytest
from msgspec.structs import replace

from tests.support.shadow import NEW, Lab, chat, keep_records, make_policy, record, until
from tests.support.simulator import simulate
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.records import Choice
from understudy.evaluation.retention import expire, make_space
from understudy.evaluation.samples.lookup import iter_samples, sample_totals
from understudy.evaluation.samples.sample import Skipped
from understudy.evaluation.samples.sampler import Allowance, Allowances, Sampler
from understudy.evaluation.samples.storage import read_sizes
from understudy.policies.wire import CHAT

RANDOM = Random(1)
WORDS = [
    "parcel",
    "shop",
    "late",
    "box",
    "road",
    "rain",
    "gate",
    "blue",
    "lost",
    "van",
    "door",
    "note",
    "fast",
    "open",
    "wet",
    "big",
]
SHARED = "You work for a shop. Be brief."
TOOL = {"type": "function", "function": {"name": "refund"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


def prose(sentences=1):
    return " ".join(" ".join(RANDOM.choices(WORDS, k=8)) + "." for _ in range(sentences))


def name():
    return "".join(RANDOM.choices(WORDS, k=3)).title()


def ask(system=f"{SHARED} You track parcels.", text=None, **fields):
    body = chat(text or prose(), **fields)
    body["messages"].insert(0, {"role": "system", "content": system})
    return body


def invoice():
    return ask(f"{SHARED} You write invoices.")


def throttled():
    sampler = Sampler(Random(2))
    sampler.allow(Allowances(books=Allowance(chance=0, trial_id=1)))
    return sampler


def choices(sampler, make, count, now=0):
    return [it for _ in range(count) if (it := sampler.choose("books", CHAT, make(), now))]


def sampled(sampler, bodies):
    for body in bodies:
        if choice := sampler.choose("books", CHAT, body, 0):
            made = record(body)
            yield replace(made, sample=replace(made.sample, choice=choice))


@pytest.mark.parametrize(
    ("usual", "new"),
    [
        (ask, invoice),
        (ask, lambda: ask(tools=[TOOL])),
        (ask, lambda: ask(response_format={"type": "json_object"})),
        (ask, lambda: ask(text=[IMAGE])),
        (lambda: ask("Put it into French."), lambda: ask("Put it into German.")),
        (lambda: ask(f"Help {name()} with parcels."), lambda: ask(f"Help {name()} with bills.")),
        (lambda: ask(f"{prose(3)} Cite them."), lambda: ask(f"{prose(5)} Shorten them.")),
        (lambda: ask(f"{SHARED} {prose(5)}"), invoice),
    ],
    ids=[
        "prompt",
        "tools",
        "schema",
        "media",
        "language",
        "names",
        "retrieved text",
        "none retrieved",
    ],
)
def test_the_first_requests_of_a_new_call_site_are_all_taken(usual, new):
    sampler = throttled()
    choices(sampler, usual, 1000)
    assert len(choices(sampler, usual, 1000)) < 180

    assert sum(bool(it.site_rank and it.is_essential) for it in choices(sampler, new, 20)) == 20


def test_any_stretch_of_traffic_gets_its_share_of_samples_that_grow_ever_fewer():
    sampler, body = throttled(), ask()
    before = choices(sampler, lambda: body, 27_000)

    batch = choices(sampler, lambda: body, 3000)

    assert len(before) < 1300 and 12 < len(batch) < 35
    assert sum(it.stands_for for it in before) == pytest.approx(27_000, rel=0.15)
    assert sampler.take_passed_over() == [
        Skipped("books", "throttled", 30_000 - len(before + batch))
    ]


def test_a_busy_sanitizer_thins_a_route_at_random_but_not_its_small_call_site():
    sampler, body = Sampler(Random(2)), ask()
    sampler.allow(Allowances(books=Allowance(ceiling=0.02)))

    taken = choices(sampler, lambda: body, 5000)

    assert 75 < len(taken) < 125 and {it.stands_for for it in taken} == {50}
    assert sampler.take_passed_over() == [Skipped("books", "sanitizer_busy", 5000 - len(taken))]
    assert len(choices(sampler, invoice, 20)) == 20


def test_a_call_site_is_new_again_to_a_new_trial_and_on_the_next_day():
    sampler = throttled()
    choices(sampler, invoice, 1000)

    sampler.allow(Allowances(books=Allowance(chance=0, trial_id=2)))
    assert choices(sampler, invoice, 1000)[0].site_rank == 1
    assert choices(sampler, invoice, 1, now=90_000)[0].site_rank == 1


@pytest.fixture
def lab(sqlite_store):
    with simulate() as upstream:
        upstream.set_model(NEW, {"rules": [{"when_anywhere": "invoices", "fault": "blank"}]})
        wide = {f"{it}_margin_points": 15 for it in ("empty", "failure", "slow")}
        gate = {"slow_after_ms": 10_000, **wide}
        lab = Lab(sqlite_store, upstream, gate=gate, sample={"max_mb": 0.6})
        lab.obeys_gate = True
        lab.report = lambda: assess(sqlite_store, lab.policy, "books", NEW, now=time.time())
        yield lab


@pytest.mark.anyio
async def test_a_model_that_is_blank_on_a_site_that_came_to_a_throttled_and_full_route_fails(lab):
    sampler, route = throttled(), lab.policy.routes["books"]
    bodies = [*[ask()] * 5000, *(invoice() for _ in range(25))]
    lab.keep(map(record, (ask() for _ in range(600))))
    assert sample_totals(lab.store, "books").skipped["over_max_mb"]
    lab.keep(list(sampled(sampler, bodies))[-40:])
    make_space(lab.store, "books", route)

    async with lab.evaluator():
        await until(lambda: lab.report().verdict != "inconclusive", every_s=0.1)

    verdicts = {check.name: check.verdict for check in lab.report().checks}
    # Nor do the site's samples, which are far more than its share, count in the route's rates.
    assert verdicts["sites"] == "fail" and lab.report().checks[0].candidate.count <= 2


@pytest.mark.anyio
async def test_images_that_came_while_it_was_throttled_count_for_their_share_of_the_traffic(lab):
    lab.keep(map(record, (ask() for _ in range(100))))
    image = record(ask(text=[IMAGE]))
    lab.keep([replace(image, sample=replace(image.sample, choice=Choice(stands_for=25)))])

    async with lab.evaluator():
        await until(lab.trial)

    assert "20.0% of the requests hold an image" in " ".join(lab.report().notes)


def test_a_small_call_sites_samples_outlast_newer_ones(store):
    policy, sampler = make_policy(sample={"max_mb": 0.1}), throttled()
    for bodies in ([invoice() for _ in range(5)], *([ask() for _ in range(100)] for _ in range(3))):
        keep_records(store, sampled(sampler, bodies), policy)
        expire(store, policy, time.time())

    kept = iter_samples(store, "books", time.time())
    assert sum("invoices" in str(each.request) for each in kept) == 5
    with store.read() as db:
        assert read_sizes(db)["books"] <= policy.routes["books"].sample.max_bytes


@pytest.mark.anyio
async def test_the_answers_of_replays_count_towards_max_mb(lab):
    lab.obeys_gate = False
    lab.upstream.set_model(NEW, {"text": "word " * 4000})

    await lab.score([record(ask()) for _ in range(50)])
    expire(lab.store, lab.policy, time.time())

    assert 15 < len(list(iter_samples(lab.store, "books", time.time()))) < 30
