"""Turns an upstream's bytes into an answer, wherever the network happened to split them."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator

import msgspec

from understudy.policies import jsonio
from understudy.policies.failures import Cause, Failure, broken, read_failure
from understudy.policies.jsonio import JsonObject, mapping
from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.draft import Draft

_BLANK_LINE = re.compile(rb"\n\r?\n")
_DATA_LINE = re.compile(rb"^data: ?(.*)", re.MULTILINE)
_HALF = re.compile(rb"\\u[dD][89a-fA-F]")
# What the formats raise on JSON that is not shaped as they expect.
MISSHAPEN = (ValueError, AttributeError, KeyError, TypeError)
# Where events are numbered or padded, no frame is seen twice.
_FRAMES_TO_TRY = 20
_decode_string = msgspec.json.Decoder(str).decode
_CUT = broken("The upstream's stream ended before the answer did")


def too_large(what: str, limit_bytes: int) -> Failure:
    # Not transient: asking again would fetch as much again.
    return Failure(Cause.REQUEST, 502, f"The upstream's {what} is over {limit_bytes:,} bytes")


def read_whole(wire: WireFormat, status: int, body: bytes, draft: Draft) -> bytes:
    """Gives the body as it is fit to pass on."""
    body = body.removeprefix(BOM_UTF8)
    try:
        reply = jsonio.decode(body)
        draft.add_origin(mapping(reply))
        if status == 200:
            wire.read_body(reply, draft)
    except MISSHAPEN:
        reply = None
        draft.failure = broken("The upstream's reply is cut short or is not the JSON expected")
    if status != 200:
        draft.failure = read_failure(mapping(reply), status)
    return body


def decode_events(pieces: Iterable[bytes]) -> Iterator[JsonObject]:
    """Takes what an `EventReader` found fit."""
    for piece in pieces:
        for event in _BLANK_LINE.split(piece):
            if (data := _data(event).strip()) and not data.startswith(b"[DONE]"):
                # Only this parser keeps half of an emoji, whose other half is in the next event.
                yield json.loads(data) if _HALF.search(data) else jsonio.decode(data)


def _data(event: bytes) -> bytes:
    if event.startswith(b"data: ") and event[event.find(b"\n") :] == b"\n\n":
        return event[6:]
    return b"\n".join(_DATA_LINE.findall(event))


class EventReader:
    """Reads server-sent events into a draft, and says which bytes are fit to pass on.

    Those are whole events only, so that an error event can always follow them, and none from
    a failure onwards, so that a broken stream never ends cleanly.
    """

    def __init__(self, wire: WireFormat, draft: Draft, max_event_bytes: int) -> None:
        self._wire = wire
        self._draft = draft
        draft.is_stream = True
        self._max_event_bytes = max_event_bytes
        self._pending = bytearray()
        # Comments, pings and empty deltas keep a connection open, but are no sign of work.
        self.events_seen = 0
        self.saw_done = False
        # A caller that did not ask for usage may take the first choice of every event.
        self.hides_usage = False
        # The event that failed the stream, where the caller must get it as it is.
        self.own_ending = b""
        self._ended_on_usage = False
        # What stood before and after the text of an event that added text and nothing else.
        self._frame: tuple[bytes, bytes] | None = None
        self._frames_left = _FRAMES_TO_TRY

    @property
    def pending_bytes(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> bytes:
        pending, draft = self._pending, self._draft
        if pending:
            searched = max(0, len(pending) - 2)
            pending += chunk
            if len(pending) <= self._max_event_bytes and not _BLANK_LINE.search(pending, searched):
                return b""
            chunk = bytes(pending)
            pending.clear()
        elif self._read_framed(chunk):
            return chunk
        start, fit = 0, []
        while boundary := _BLANK_LINE.search(chunk, start):
            event = chunk[start : (start := boundary.end())]
            if not self.events_seen:
                # SDKs would lose the event behind it, as we would.
                event = event.removeprefix(BOM_UTF8)
            if self._read_framed(event) or self._read(event):
                fit.append(event)
            elif draft.failure:
                return b"".join(fit)
        if start < len(chunk):
            pending += chunk[start:]
            if len(pending) > self._max_event_bytes:
                draft.failure = too_large("event", self._max_event_bytes)
        return b"".join(fit)

    def end(self) -> bytes:
        """Takes the last event, which needs no blank line after it."""
        rest = bytes(self._pending).removeprefix(BOM_UTF8)
        is_fit = self._read(rest)
        if not self._draft.is_finished and not self._draft.failure:
            self._draft.failure = _CUT
        return rest if is_fit and not self._draft.failure else b""

    def _read_framed(self, event: bytes) -> bool:
        """Most events differ from the last only in their text, and need no more parsing."""
        if self._frame is None or len(event) > self._max_event_bytes:
            return False
        before, after = self._frame
        if not (event.startswith(before) and event.endswith(after)):
            return False
        try:
            text = _decode_string(event[len(before) - 1 : 1 - len(after)])
        except ValueError:
            return False
        self._draft.add_text(text)
        self._frames_left, self._ended_on_usage = _FRAMES_TO_TRY, False
        self.events_seen += text != ""
        return True

    def _learn_frame(self, event: bytes, text: str) -> None:
        """Takes an event whose one effect was to add that text."""
        self._frames_left -= 1
        start = event.find(written := jsonio.encode(text))
        # Without these escapes a string has one spelling, so its only match is the text itself.
        if 0 < start == event.rfind(written) and b"\\u" not in event and b"\\/" not in event:
            self._frame = event[: start + 1], event[start + len(written) - 1 :]

    def _read(self, event: bytes) -> bool:
        """Whether it may be passed on."""
        draft = self._draft
        if len(event) > self._max_event_bytes:
            draft.failure = too_large("event", self._max_event_bytes)
            return False
        data = _data(event)
        if data.startswith(b"[DONE]"):
            self.saw_done = True
            # Some providers give no finish reason, but usage comes last, after a whole answer.
            draft.is_finished |= self._ended_on_usage
            if not draft.is_finished:
                draft.failure = _CUT
            # OpenRouter gives it a name on Messages, where Anthropic's SDK then fails to parse it.
            return not (draft.failure or event.startswith(b"event:"))
        try:
            return not data or data.isspace() or self._read_json(event, jsonio.decode(data))
        except MISSHAPEN:
            draft.failure = broken("The upstream sent an event that cannot be read")
            return False

    def _read_json(self, event: bytes, decoded: JsonObject) -> bool:
        draft, wire = self._draft, self._wire
        usage, size_bytes, sent_bytes = draft.usage, draft.size_bytes, draft.sent_bytes
        text_bytes = len(draft.text)
        wire.read_event(decoded, draft)
        if draft.size_bytes != size_bytes or not wire.is_filler(decoded):
            self.events_seen += 1
        self._ended_on_usage = draft.usage is not usage
        if (is_ending := draft.is_finished or draft.failure) or not draft.model:
            draft.add_origin(decoded)
        if draft.failure and wire.is_own_ending(decoded):
            self.own_ending = event.rstrip() + b"\n\n"
        is_ordinary = self._frames_left and not (is_ending or self._ended_on_usage)
        if is_ordinary and 0 < len(draft.text) - text_bytes == draft.sent_bytes - sent_bytes:
            self._learn_frame(event, draft.text[text_bytes:].decode())
        return not (draft.failure or (self.hides_usage and wire.holds_only_usage(decoded)))
