"""An application that knows only the `openai` SDK and a base URL."""

from dataclasses import dataclass

import openai

from tests.real_model.checks import RunError, expect

PROMPT = "Answer in one short sentence."
# Without an example to follow, a model this small rambles past the output limit.
EXAMPLE = (
    {"role": "user", "content": "What is the capital of Oman?"},
    {"role": "assistant", "content": "The capital of Oman is Muscat."},
)
MAX_TOKENS = 8


@dataclass(frozen=True)
class Answer:
    # One for a plain answer, and one for each event of a stream that had text.
    pieces: list[str]
    # As the model server counted them, which shows what prompt it was sent.
    prompt_tokens: int
    # None where no gateway was in the way.
    assigned: str | None
    served_by: str | None

    @property
    def text(self):
        return "".join(self.pieces)


class Application:
    def __init__(self, base_url, key, model):
        # The SDK's own retries would hide a failure.
        self.client = openai.OpenAI(base_url=base_url, api_key=key, max_retries=0, timeout=300)
        self.model = model

    def ask(self, question, *, stream=False, prompt=PROMPT):
        system, user = {"role": "system", "content": prompt}, {"role": "user", "content": question}
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        try:
            reply = self.client.chat.completions.with_raw_response.create(
                model=self.model,
                messages=[system, *EXAMPLE, user],
                temperature=0,
                max_tokens=MAX_TOKENS,
                **streaming,
            )
            pieces, finish, usage = (read_stream if stream else read_plain)(reply.parse())
        except openai.APIError as error:
            raise RunError(f"{question!r} failed at {self.client.base_url}: {error}") from error
        expect("".join(pieces).strip(), f"The answer to {question!r} was empty.")
        expect(finish in ("stop", "length"), f"The answer to {question!r} ended with {finish}.")
        expect(usage, f"The answer to {question!r} came without its token counts.")
        return Answer(
            pieces,
            usage.prompt_tokens,
            assigned=reply.headers.get("x-understudy-assigned"),
            served_by=reply.headers.get("x-understudy-served-by"),
        )


def read_plain(completion):
    (choice,) = completion.choices
    return [choice.message.content or ""], choice.finish_reason, completion.usage


def read_stream(chunks):
    pieces, finish, usage = [], None, None
    for chunk in chunks:
        usage = chunk.usage or usage
        for choice in chunk.choices:
            finish = choice.finish_reason or finish
            if choice.delta.content:
                pieces.append(choice.delta.content)
    return pieces, finish, usage
