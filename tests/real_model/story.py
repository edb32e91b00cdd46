"""The loop, step by step. Each step checks what it sees, and says so in a line."""

import time

from tests.real_model.application import PROMPT
from tests.real_model.checks import RunError, expect
from tests.real_model.stage import INCUMBENT, ROUTE, wait_for
from tests.real_model.tuning import tune

HOT = "temperature-5"
CANDIDATE = "second-prompt"
SECOND_PROMPT = "Answer in just one short sentence."
KNOWN_QUESTION, KNOWN_ANSWER = "What is the capital of France?", "Paris"

PASS, FAIL, INCONCLUSIVE = 0, 1, 4
VERDICT_TIMEOUT_S = 900
MAX_ROLLOUT_REQUESTS = 200


def story(stage):
    yield ask_directly(stage)
    yield ask_through_gateway(stage)
    yield shadow(stage, CANDIDATE, prompt=SECOND_PROMPT)
    yield refuse_promotion(stage, CANDIDATE, INCONCLUSIVE)
    yield earn_verdict(stage, CANDIDATE, "pass")
    yield shadow(stage, HOT, params={"temperature": 5})
    yield withhold_pass(stage, HOT)
    yield promote(stage, CANDIDATE, SECOND_PROMPT)
    yield roll_back(stage, CANDIDATE)
    yield read_history(stage, ["adopted", "refused", "promoted", "stepped", "rolled_back"])
    yield tune(stage)


def ask_directly(stage):
    """A badly converted model still answers, with nonsense that would pass the gate."""
    first, second = (stage.direct.ask(KNOWN_QUESTION, prompt=p) for p in (PROMPT, SECOND_PROMPT))
    expect(
        KNOWN_ANSWER in first.text,
        f"With no gateway, the model answered {KNOWN_QUESTION!r} with {first.text!r}. Delete "
        "its .gguf file, to have it converted again.",
    )
    expect(
        first.prompt_tokens != second.prompt_tokens,
        "The two prompts have as many tokens, so the run could not tell them apart. Reword one.",
    )
    return f"The model, asked directly: {first.text!r}"


def ask_through_gateway(stage):
    plain, streamed = expect_serving(stage, INCUMBENT, PROMPT)
    expect(len(streamed.pieces) > 1, f"The stream came in one piece: {streamed.pieces}.")
    return f"Through the gateway: {plain.text!r}, and streamed in {len(streamed.pieces)} pieces"


def shadow(stage, candidate, **variant):
    def replays():
        labels = {"variant": candidate, "role": "shadow"}
        return stage.gateway.metric("attempts_total", **labels)

    stage.add_candidate(candidate, **variant)
    wait_for(replays, f"a replay on {candidate}")
    return f"{candidate} was added to the policy, and is being replayed in shadow"


def refuse_promotion(stage, candidate, exit_code):
    stage.run("promote", ROUTE, candidate, exits=(exit_code,))
    expect_serving(stage, INCUMBENT, PROMPT)
    return f"With no pass, the promotion of {candidate} was refused"


def earn_verdict(stage, candidate, wanted):
    report = send_until_verdict(stage, candidate)
    if report["verdict"] != wanted:
        raise RunError(
            f"The verdict on {candidate} is {report['verdict']}, not {wanted}:\n"
            + stage.run("gate", ROUTE, candidate, "--report-only")
        )
    replays = stage.gateway.metric("attempts_total", variant=candidate, role="shadow")
    expect(replays >= report["pairs"], f"{report['pairs']} pairs came of {replays:.0f} replays.")
    checks = ", ".join(f"{check['name']} {check['verdict']}" for check in report["checks"])
    return f"The verdict on {candidate} is {wanted}, after {report['pairs']} pairs: {checks}"


def withhold_pass(stage, candidate):
    """It writes nonsense, and the judge is the same small model, which may not see that."""
    report = send_until_verdict(stage, candidate)
    quality = next(check for check in report["checks"] if check["name"] == "quality")
    is_stopped = report["verdict"] == "fail" or "quality" in report["blocked"]
    expect(is_stopped, f"{candidate} got neither a fail nor an obstacle: {report['summary']}")
    stage.run("gate", ROUTE, candidate, exits=(FAIL, INCONCLUSIVE))
    stage.remove_candidate(candidate)
    return (
        f"{candidate} did not pass, after {report['pairs']} pairs: {report['summary']} Quality is "
        f"{quality['verdict']}. On the controls: {report['judge']}. {' '.join(report['notes'])}"
    )


def send_until_verdict(stage, candidate):
    """Returns the gate's report, once it has a verdict or more traffic would be no use."""
    deadline = time.monotonic() + VERDICT_TIMEOUT_S
    while True:
        report = stage.read("gate", ROUTE, candidate, exits=(PASS, FAIL, INCONCLUSIVE))
        if report["verdict"] != "inconclusive" or report["blocked"] or time.monotonic() > deadline:
            return report
        if report["buckets"]["waiting"] > 10:
            time.sleep(5)
        else:
            expect_all_from(stage.send(10), INCUMBENT)


def promote(stage, candidate, prompt):
    def percent():
        return stage.gateway.metric("rollout_percent", variant=candidate)

    stage.run("promote", ROUTE, candidate)
    assigned = []
    while percent() < 100:
        if len(assigned) >= MAX_ROLLOUT_REQUESTS:
            raise RunError(
                f"{candidate} is at {percent():.0f}% after {len(assigned)} requests:\n"
                + stage.run("history", ROUTE)
            )
        assigned += [answer.assigned for answer in stage.send(5)]
    expect(
        set(assigned) == {INCUMBENT, candidate},
        f"On the way to 100%, requests were not shared: they went to {set(assigned)}.",
    )
    wait_for_gateway()
    expect_all_from(stage.send(10), candidate)
    expect_serving(stage, candidate, prompt)
    return (
        f"Promoted: {candidate} took {assigned.count(candidate)} of {len(assigned)} requests on "
        "the way to 100%, then every one, and the model was sent its prompt"
    )


def roll_back(stage, candidate):
    stage.run("rollback", ROUTE, "--reason", "to see the traffic return")
    wait_for_gateway()
    expect_all_from(stage.send(10), INCUMBENT)
    expect_serving(stage, INCUMBENT, PROMPT)
    stage.run("promote", ROUTE, candidate, exits=(INCONCLUSIVE,))
    return f"Rolled back: {INCUMBENT} takes every request again, and {candidate} needs a new pass"


def read_history(stage, wanted):
    kinds = [change["kind"] for change in stage.read("history", ROUTE)]
    remaining = iter(kinds)
    expect(all(kind in remaining for kind in wanted), f"History has {kinds}, not {wanted}.")
    return f"History: {', '.join(kinds)}"


def wait_for_gateway():
    """A gateway follows a change of who serves within about a second."""
    time.sleep(2)


def expect_all_from(answers, variant):
    assigned = [answer.assigned for answer in answers]
    expect(set(assigned) == {variant}, f"Only {variant} should have had requests: {assigned}.")


def expect_serving(stage, variant, prompt):
    """Headers are the gateway's own word, so the model's count of the prompt must agree."""
    tokens = stage.direct.ask(KNOWN_QUESTION, prompt=prompt).prompt_tokens
    answers = [stage.application.ask(KNOWN_QUESTION, stream=stream) for stream in (False, True)]
    for answer in answers:
        expect(answer.served_by == variant, f"{answer.served_by} served, and not {variant}.")
        expect(
            answer.prompt_tokens == tokens,
            f"The model read {answer.prompt_tokens} tokens, but with the prompt of {variant} "
            f"the request has {tokens}.",
        )
        expect(KNOWN_ANSWER in answer.text, f"{KNOWN_QUESTION!r} got {answer.text!r}.")
    return answers
