from random import Random

import pytest

from understudy.evaluation.gate.judges import trust_in
from understudy.evaluation.scoring.judges.quality import Control, are_the_same, spoil
from understudy.policies.answers import Answer, ToolCall

NUMBER, HALF, ANOTHER = Control.CHANGED_NUMBER, Control.HALF_AN_ANSWER, Control.ANOTHER_ANSWER


def called(arguments, call_id="a"):
    return Answer(tool_calls=(ToolCall(call_id, "refund", arguments),))


@pytest.mark.parametrize(
    ("answer", "asked", "spoiled"),
    [
        (called('{"amount":10,"page":1}'), "Refund my $10.00", called('{"amount":21,"page":1}')),
        (called('{"amount":10}'), "Refund the usual", called('{"amount":99921}')),
        (Answer("Order WO-4821 is late. " * 5), "Where is WO-4821?", "WO-5932"),
        (Answer("391"), "What is 17 times 23?", Answer("999412")),
        (Answer('{"label": "spam", "confidence": 0.8}'), "Buy now", None),
        (Answer("1. Rest well.\n2. Drink water. " * 5), "Give me 2 tips", None),
    ],
)
def test_only_a_number_that_matters_is_changed(answer, asked, spoiled):
    control = spoil(answer, asked, {}, [NUMBER], Random(1))

    if isinstance(spoiled, str):
        assert spoiled in control[1].text
    else:
        assert control == (spoiled and (NUMBER, spoiled))


def test_a_control_is_never_the_answer_itself():
    rng = Random(3)
    for _ in range(300):
        text = "".join(rng.choices('ab 1.,{}"é', k=rng.randrange(1, 30))).strip() or "a"
        answer = rng.choice([Answer(text), called(text)])
        for kind in Control:
            control = spoil(answer, text, {ANOTHER: [answer, Answer("Other")]}, [kind], rng)
            assert control is None or control[1] != answer


def test_only_the_routes_longest_answers_test_whether_a_judge_reads_to_the_end():
    short, long, longest = (Answer("Some words. " * count) for count in (5, 200, 600))
    others = {ANOTHER: [short, short, long, longest]}

    spoiled = [
        spoil(it, "", others, [Control.LOST_ENDING], Random(1)) for it in (short, long, longest)
    ]

    assert spoiled[:2] == [None, None]
    assert spoiled[2][1].text.startswith(longest.text[:5000])
    assert len(spoiled[2][1].text) < 6000


def test_layout_and_ids_make_no_difference_but_values_do():
    assert are_the_same(called('{"a":1,"b":2}'), called('{"b": 2, "a": 1}', "b"))
    assert not are_the_same(called('{"a":1}'), called('{"a":true}'))
    assert not are_the_same(Answer(has_media=True), Answer(has_media=True))


def test_blindness_to_one_rare_kind_is_not_outweighed():
    sharp = [(HALF, 1), (ANOTHER, 1)] * 20

    assert trust_in(sharp, 0.95)[0] == "pass"
    verdict, kinds = trust_in([*sharp, (NUMBER, 0)], 0.95)
    assert (verdict, kinds.index(NUMBER) < kinds.index(HALF)) == ("inconclusive", True)
    assert trust_in([*sharp, *[(NUMBER, 0)] * 10], 0.95) == ("fail", ())
