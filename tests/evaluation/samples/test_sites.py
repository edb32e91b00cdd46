import random
from collections import Counter

import pytest

from understudy.evaluation.samples.clustering import find_sites
from understudy.evaluation.samples.sites import MOST_SITES, signature
from understudy.policies.wire import CHAT, MESSAGES, RESPONSES

WORDS = [
    "river",
    "lamp",
    "orange",
    "window",
    "garden",
    "pencil",
    "travel",
    "winter",
    "bridge",
    "market",
    "silver",
    "forest",
]
NAMES = ["Ada Byron", "Li Wei", "Omar Haddad", "Zoë Marsh", "Ivan Petrov", "Mia Chen"]
PREAMBLE = "You work for a shop. Be polite and brief. Never invent an order. Reply in plain text. "


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=9)) + "."


def passage(number):
    rng = random.Random(number)
    return " ".join(sentence(rng) for _ in range(4))


def task(number):
    return f"Your task is {sentence(random.Random(f'task {number}'))} "


FILLS = {
    "nothing": lambda rng: "",
    "dates": lambda rng: f"Today is {rng.choice(['Monday', 'Friday'])}, {rng.randrange(28)} May. ",
    "names": lambda rng: f"You are talking to {rng.choice(NAMES)}, id u{rng.random()}. ",
    "labels": lambda rng: f"User: {rng.choice(NAMES)}\nTime: 10:{rng.randrange(60)}\n",
    "labelled details": lambda rng: f"Notes: {' '.join(rng.choices(WORDS[:6], k=2))}. ",
    "fresh passages": lambda rng: f"Context: {passage(rng.random())} ",
    "three of fifty passages": lambda rng: " ".join(map(passage, rng.sample(range(50), 3))) + " ",
    "one of many passages": lambda rng: f"{passage(rng.randrange(2000))} ",
    "a long document": lambda rng: " ".join(sentence(rng) for _ in range(300)) + " ",
}


def sites_of(bodies, wire=CHAT):
    signatures = [signature(wire, body) for body in bodies]
    return list(map(find_sites(signatures).get, signatures))


def prompted(system, **fields):
    return {"messages": [{"role": "system", "content": system}], **fields}


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("layout", ["{preamble}{task}{fill}", "{fill}{task}"])
@pytest.mark.parametrize("shares", [[100], [98, 2], [5] * 20], ids=["one", "small", "twenty"])
def test_what_fills_a_slot_neither_splits_nor_joins_sites(fill, layout, shares):
    rng = random.Random(1)
    tasks = [number for number, share in enumerate(shares) for _ in range(2 * share)]
    if fill == "a long document":
        tasks = tasks[::2] if len(shares) > 2 else tasks[-40:]
    texts = (layout.format(preamble=PREAMBLE, task=task(n), fill=FILLS[fill](rng)) for n in tasks)

    sites = sites_of(map(prompted, texts))

    assert len(set(sites)) == len(set(zip(sites, tasks, strict=True))) == len(shares)


def test_tools_and_schemas_tell_sites_apart_but_an_enums_values_do_not():
    def schema(name, values):
        described = {"name": name, "schema": {"properties": {"id": {"enum": values}}}}
        return {"type": "json_schema", "json_schema": described}

    tools = [{"type": "function", "function": {"name": "refund"}}]
    bodies = [prompted(PREAMBLE)] * 9 + [prompted(PREAMBLE, tools=tools)] * 5
    bodies += [prompted(PREAMBLE, response_format=schema("pick", [n])) for n in range(7)]

    assert sorted(Counter(sites_of(bodies)).values()) == [5, 7, 9]


def test_one_prompt_is_one_site_in_every_format():
    assert (
        signature(CHAT, prompted(PREAMBLE))
        == signature(MESSAGES, {"system": [{"type": "text", "text": PREAMBLE}]})
        == signature(RESPONSES, {"instructions": PREAMBLE, "input": "Hello"})
        != signature(CHAT, {})
    )


def test_prompts_without_spaces_or_capitals_are_told_apart():
    texts = [
        f"{it}。今天是{day}日。"
        for it in ("请把文字翻译成英语", "请总结这篇文章")
        for day in range(9)
    ]

    assert sorted(Counter(sites_of(map(prompted, texts))).values()) == [9, 9]


def test_users_own_prompts_give_a_bounded_number_of_sites():
    rng = random.Random(2)

    sites = sites_of(prompted(passage(rng.randrange(400))) for _ in range(1000))

    assert len(set(sites)) == MOST_SITES


def test_prompts_that_differ_in_one_proper_noun_are_two_sites():
    texts = [f"Translate the text into {it}." for it in ["French"] * 98 + ["Welsh"] * 3]

    assert sorted(Counter(sites_of(map(prompted, texts))).values()) == [3, 98]


def test_a_labels_value_is_a_site_where_it_is_the_task():
    few = [f"{PREAMBLE}Task: {it}." for it in ("write a blurb", "find the book")] * 20
    alone = [f"Task: describe the {it}." for it in WORDS] * 5

    assert [len(set(sites_of(map(prompted, it)))) for it in (few, alone)] == [2, 12]
