"""What is recorded of one side of a pair."""

from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from understudy.evaluation.samples.sample import Exchange
from understudy.evaluation.shadow.trials import Side
from understudy.evaluation.spend.meter import Metered, PricedCall
from understudy.evaluation.validity import schema_valid, tool_calls_valid
from understudy.policies.answers import Answer, Outcome, Usage, answer_json, classify
from understudy.policies.config.route import Route


def score_side(route: Route, live: Answer | None, call: PricedCall, metered: Metered) -> Side:
    """`live` is the answer to agree with, where there is one."""
    wire, reply = call.wire, metered.reply
    answer, usage = reply.answer, reply.answer.usage or Usage(0, 0, None)
    outcome = classify(
        answer, wants_json=wire.wants_json(call.body), requires=route.answer.requirement()
    )
    if (reply.first_output_ms or 0) > win_limit_ms(route):
        # A gateway would have given up on this stream before it began.
        outcome = Outcome.TIMEOUT
    agrees_on_tool = agrees_on_path = None
    if live and not answer.failure:
        if wire.tool_schemas(call.body):
            agrees_on_tool = _tools_called(answer) == _tools_called(live)
        if (path := route.gate.agree_on) and (expected := _found(path, live)) is not None:
            agrees_on_path = _found(path, answer) == expected
    return Side(
        outcome,
        reply.latency_ms,
        reply.first_output_ms,
        usage.input_tokens,
        usage.output_tokens,
        # A call that was turned away is free, which must not make its model look cheap.
        None if answer.failure else metered.cost_usd,
        schema_valid(wire, call.body, answer),
        tool_calls_valid(wire, call.body, answer),
        agrees_on_tool,
        agrees_on_path,
        metered.cut_by_our_limit,
    )


def win_limit_ms(route: Route) -> int:
    return min(route.attempt_timeout_ms or route.deadline_ms, route.deadline_ms)


def live_answer(exchange: Exchange) -> Answer | None:
    return None if not exchange.answer or exchange.answer.failure else exchange.answer


def _tools_called(answer: Answer) -> set[str]:
    return {call.name for call in answer.tool_calls}


def _found(path: str, answer: Answer) -> Any:
    """In the answer's JSON, or in the arguments of its first tool call."""
    try:
        text = answer.tool_calls[0].arguments if answer.tool_calls else answer.text
        return jmespath.search(path, answer_json(text))
    except (ValueError, TypeError, JMESPathError):
        return None
