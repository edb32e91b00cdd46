"""Each conversation gives one turn, and any of its turns is as likely as another."""

import random
import time
from collections import Counter

import pytest
import sqlalchemy as sa

from tests.support.shadow import NEW, OLD, chat, keep_records, record
from understudy.evaluation.store.tables import WAITING, pairs, samples
from understudy.evaluation.trials.enrolment import enrol, open_trial
from understudy.policies.routing import Variant

TURNS = 4


def turn(conversation, number, at, opening=None):
    texts = [f"Turn {n // 2} of conversation {conversation}" for n in range(2 * number + 1)]
    return record(chat(opening or texts[0], *texts[1:]), at=at)


def enrolled(store, now):
    """The times of the turns that have a place."""
    trial = open_trial(store, "books", Variant(OLD, OLD), Variant(NEW, NEW), "rule", now)
    for _ in range(3):
        enrol(store, [trial.id], now, further=True)
    placed = sa.select(samples.c.at).join(pairs, pairs.c.sample_id == samples.c.id)
    with store.read() as db:
        return db.scalars(placed.where(pairs.c.state == WAITING)).all()


@pytest.mark.parametrize("percent", [100, 30])
def test_every_turn_is_as_likely(store, percent):
    began, rng = int(time.time()) - 100, random.Random(1)
    turns = [(c, n) for n in range(TURNS) for c in range(240) if rng.random() < percent / 100]
    keep_records(store, [turn(c, n, began + n) for c, n in turns])

    chosen = enrolled(store, time.time())

    assert len(chosen) == len({conversation for conversation, _ in turns})
    assert min(Counter(chosen)[began + n] for n in range(TURNS)) > len(chosen) / TURNS / 2


def test_first_turns_that_were_taken_give_way_to_later_ones(store):
    began = int(time.time()) - 1000
    keep_records(store, [turn(c, 0, began) for c in range(200)])
    assert len(enrolled(store, began + 1)) == 200

    keep_records(store, [turn(c, 1, began + 60) for c in range(200)])
    assert began + 60 not in enrolled(store, began + 61)
    chosen = enrolled(store, began + 200)

    assert len(chosen) == 200
    assert 60 < chosen.count(began + 60) < 140


def test_conversations_that_open_alike_are_still_many(store):
    began = int(time.time()) - 1000
    keep_records(store, [turn(c, n, began + 2 * c + n, "Hi") for c in range(200) for n in (0, 1)])

    assert 60 < len(enrolled(store, time.time())) < 140
