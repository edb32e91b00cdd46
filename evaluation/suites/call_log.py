"""Models' replies on disk. Replaying, resuming and rescoring all read them from here.

A recording is written whole, to be committed. A saved run grows by a line as each call ends, so
that nothing paid for is lost. Both hold a hash of each request and never the request itself.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from understudy.evaluation.scoring.files import digest, read_versioned, write_whole, writing
from understudy.policies import jsonio
from understudy.policies.answers import Answer
from understudy.policies.config.documents import read_text
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject, mapping

VERSION = 1
RECORDING = "understudy recording"
SAVED_RUN = "understudy run"


class Header(Struct, frozen=True, kw_only=True):
    format: str
    version: int = VERSION
    run_id: str
    started_at: float
    route: str | None
    models: list[str]
    trials: int
    # None for all of them.
    cases: list[str] | None


class Slot(NamedTuple):
    """Which call of a run this is."""

    case: str
    variant: str
    trial: int
    # The model under test, the simulated user, or a scorer.
    speaker: str
    step: int


_ONCE_LEFT_OUT = ("inference_geo", "prompt_cache_key", "cache_control")
# For the model that the request named, for any other, and for a judge.
_LIMITS_ONCE_LEFT_OUT = ((), ("only", "max_price"), ("only", "ignore"))


class Call(Struct, frozen=True, omit_defaults=True):
    slot: Slot
    # A hash for each field, so that a difference can be named.
    request: dict[str, str]
    answer: Answer
    latency_ms: float
    cost_usd: float
    # An attempt reported no cost, and may have been billed all the same.
    cost_is_partial: bool = False
    cut_by_our_limit: bool = False
    # The reply as the model wrote it, where a conversation goes on from it.
    own_turns: list[JsonObject] = []

    def answers(self, hashes: dict[str, str], body: JsonObject) -> bool:
        """Whether it is the reply to this request, with or without what 0.1.0 left out of one."""
        if self.request == hashes:
            return True
        kept = {k: v for k, v in hashes.items() if k in self.request or k not in _ONCE_LEFT_OUT}
        rest = {key: value for key, value in kept.items() if key != "provider"}
        for limits in _LIMITS_ONCE_LEFT_OUT:
            provider = {k: v for k, v in mapping(body.get("provider")).items() if k not in limits}
            if self.request == rest | ({"provider": digest(provider)} if provider else {}):
                return True
        return False


class CallLog(Struct, frozen=True):
    path: Path
    header: Header
    calls: dict[Slot, Call]


def request_hashes(upstream: str, body: JsonObject) -> dict[str, str]:
    return {key: digest(value) for key, value in {"upstream": upstream, **body}.items()}


def read_call_log(path: Path, format_name: str) -> CallLog:
    first, *lines = read_text(path).encode().split(b"\n")
    header = read_versioned(str(path), first, Header, format_name, VERSION)
    decode = msgspec.json.Decoder(Call).decode
    calls = {}
    for number, line in enumerate(lines, 2):
        try:
            if line.strip():
                call = decode(line)
                calls[call.slot] = call
        except ValueError as error:
            # A run that was killed while writing leaves half a line, and only that call is lost.
            if format_name == RECORDING:
                raise ConfigError(
                    f"{path}:{number}: is damaged: {error}. Record it again."
                ) from None
    return CallLog(path, header, calls)


def check_replaceable(path: Path) -> None:
    """A slip such as `--record cases.jsonl` must not cost the cases."""
    if path.exists() and (text := read_text(path)) and RECORDING not in text.partition("\n")[0]:
        raise ConfigError(f"{path}: exists and is not a recording. Record to another path.")


def write_recording(path: Path, header: Header, calls: Iterable[Call]) -> None:
    """Sorted, so that a diff shows only what changed."""
    stamped = msgspec.structs.replace(header, format=RECORDING)
    rows = [stamped, *sorted(calls, key=lambda call: call.slot)]
    write_whole(path, msgspec.json.Encoder().encode_lines(rows))


def add_to_run(path: Path, header: Header, call: Call) -> None:
    """The line break comes first, which closes any half line that a killed run left."""
    with writing(path), path.open("ab") as file:
        file.write((b"" if file.tell() else jsonio.encode(header)) + b"\n" + jsonio.encode(call))
