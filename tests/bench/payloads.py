"""The requests that the benchmarks and the soak send, and the answers that they expect."""

import json

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
# Each is in a reply only if the reply ran to a normal finish.
FINISHES = {"chat": '"stop"', "responses": '"completed"', "messages": '"end_turn"'}
# Stands where each request carries its own number, so that none is a repeat of another.
NUMBER = "#NUMBER#"
LAST_WORD = "Piranesi"
PIECE_CHARS = 16

_PROSE = (
    "I have just finished a slow, strange novel about a house with tides in its halls, and I "
    "would like another with the same patience. Nothing too long, please; I read on the train. "
)


def prose(chars):
    return (_PROSE * (chars // len(_PROSE) + 1))[:chars]


def request_body(model, *, wire="chat", streamed=False, size_bytes=1000):
    """JSON text of about that size, with an address in it for the sanitizer to find."""
    text = f"Question {NUMBER} from reader@example.com. {prose(size_bytes - 180)}"
    turns = [{"role": "user", "content": text}]
    fields = {
        "chat": {"messages": turns, "max_tokens": 4000},
        "responses": {"input": turns, "max_output_tokens": 4000},
        "messages": {"messages": turns, "max_tokens": 4000},
    }
    return json.dumps({"model": model, "stream": streamed, **fields[wire]})


def answer_text(pieces, title=LAST_WORD):
    """JSON that streams in exactly that many pieces. `LAST_WORD` is whole in the last."""
    start, end = '{"recommendations":[{"why":"', f'","title":"{title}"}}]}}'
    return start + prose(pieces * PIECE_CHARS - len(start) - len(end)) + end
