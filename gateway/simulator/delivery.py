"""Plays one behaviour onto a connection: its timing, its padding and its way of breaking."""

import asyncio
from dataclasses import dataclass, replace
from math import inf

from understudy.gateway.simulator.behaviour import Behaviour, Fault, Raw
from understudy.gateway.simulator.connection import EVENTS, JSON, Connection
from understudy.gateway.simulator.generation import Generation, Part, PartKind, first_half
from understudy.gateway.simulator.wire.base import Writer
from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

_PADDING = b"\n         \n"
_COMMENT = b": OPENROUTER PROCESSING\n\n"
# One capture of Messages names this event `data`, which makes the anthropic SDK raise.
_DONE = b"data: [DONE]\n\n"
_BREAKS = (Fault.STALL, Fault.SILENCE, Fault.DROP)


def is_turned_away(behaviour: Behaviour) -> bool:
    """No provider accepts the call, so no 200 is sent."""
    if behaviour.midway:
        return False
    if behaviour.error:
        return not behaviour.error.inside_200
    return behaviour.fault in (Fault.SILENCE, Fault.DROP)


def is_billed(behaviour: Behaviour) -> bool:
    """A call that the client abandons is billed in full, as the dearest providers do."""
    return not (behaviour.raw or behaviour.error or is_turned_away(behaviour))


@dataclass
class Delivery:
    connection: Connection
    writer: Writer
    behaviour: Behaviour
    reply: Generation
    streamed: bool
    latency_s: float

    async def play(self) -> None:
        behaviour = self.behaviour
        if behaviour.raw:
            await self._play_raw(behaviour.raw)
        elif is_turned_away(behaviour):
            await self.connection.wait(self.latency_s)
            if error := behaviour.error:
                body = self.writer.error_body(error)
                await self.connection.send_json(error.status, body, error.retry_after_s)
            else:
                await self._break()
        else:
            await self.connection.start(200, self._headers())
            await (self._play_stream() if self.streamed else self._play_plain())

    def _headers(self) -> dict[str, str]:
        content_type = EVENTS if self.streamed else JSON
        return {"content-type": content_type, "x-generation-id": self.writer.generation_id}

    def _parts_before_the_break(self) -> list[Part] | None:
        """None when the reply is delivered whole."""
        if self.behaviour.midway or self.behaviour.fault in (Fault.CUT, Fault.TRICKLE):
            return first_half(self.reply.parts)
        return [] if self.behaviour.error or self.behaviour.fault in _BREAKS else None

    async def _play_plain(self) -> None:
        pieces = sum(len(self._pieces(part)) for part in self.reply.parts)
        await self._pad(self.latency_s + max(pieces - 1, 0) * self.behaviour.piece_ms / 1000)
        said = self._parts_before_the_break()
        if error := self.behaviour.error:
            body = self.writer.failed_body(error, replace(self.reply, parts=said or []))
            return await self.connection.write(jsonio.encode(body), last=True)
        whole = jsonio.encode(self.writer.body(self.reply))
        if said is None:
            return await self.connection.write(whole, last=True)
        if said:
            await self.connection.write(whole[: len(whole) // 2])
        while self.behaviour.fault is Fault.TRICKLE:
            await self._wait_between_pieces()
            await self.connection.write(b".")
        return await self._break()

    async def _play_stream(self) -> None:
        await self.connection.write(_COMMENT)
        await self._emit(*self.writer.opening())
        await self._pad(self.latency_s)
        said = self._parts_before_the_break()
        parts = self.reply.parts if said is None else said
        pause_s = 0.0
        for index, part in enumerate(parts):
            await self._emit(*self.writer.part_start(index, part))
            for text in self._pieces(part):
                await self._pad(pause_s)
                await self._emit(self.writer.piece(index, part, text))
                pause_s = self.behaviour.piece_ms / 1000
            if said is None or part is not said[-1]:
                await self._emit(*self.writer.part_end(index, part))
        if said is None:
            await self._emit(*self.writer.closing(self.reply))
            await self.connection.write(_DONE, last=True)
        else:
            await self._break_stream(said)

    async def _break_stream(self, said: list[Part]) -> None:
        if error := self.behaviour.error:
            event = self.writer.frame(self.writer.error_event(error))
            return await self.connection.write(event, last=True)
        if self.behaviour.fault is Fault.TRICKLE:
            index, part = (len(said) - 1, said[-1]) if said else (0, Part(PartKind.TEXT, ""))
            while True:
                await self._wait_between_pieces()
                await self._emit(self.writer.piece(index, part, "."))
        return await self._break()

    async def _break(self) -> None:
        match self.behaviour.fault:
            case Fault.STALL:
                await self._pad(inf)
            case Fault.SILENCE:
                await self.connection.wait(inf)
            case Fault.DROP:
                await self.connection.drop()
            case _:
                await self.connection.write(b"", last=True)

    async def _play_raw(self, raw: Raw) -> None:
        headers = self._headers()
        if raw.content_type or raw.status != 200:
            headers["content-type"] = raw.content_type or JSON
        if raw.gzip:
            headers |= {"content-encoding": "gzip", "content-length": str(len(raw.content))}
        await self.connection.wait(self.latency_s)
        await self.connection.start(raw.status, headers | raw.headers)
        size = raw.write_bytes or len(raw.content) or 1
        for offset in range(0, len(raw.content), size):
            if offset:
                await self.connection.wait(self.behaviour.piece_ms / 1000)
                # Thousands of one-byte writes must not hold up the other calls.
                await asyncio.sleep(0)
            last = offset + size >= len(raw.content)
            await self.connection.write(raw.content[offset : offset + size], last=last)
        if not raw.content:
            await self.connection.write(b"", last=True)

    def _pieces(self, part: Part) -> list[str]:
        size = self.behaviour.piece_chars
        return [part.text[offset : offset + size] for offset in range(0, len(part.text), size)]

    async def _emit(self, *events: JsonObject) -> None:
        for event in events:
            await self.connection.write(self.writer.frame(event))

    async def _pad(self, seconds: float) -> None:
        if seconds > 0:
            padding = _COMMENT if self.streamed else _PADDING
            await self.connection.pad(seconds, padding, self.behaviour.pad_ms / 1000)

    async def _wait_between_pieces(self) -> None:
        await self.connection.wait((self.behaviour.piece_ms or self.behaviour.pad_ms) / 1000)
