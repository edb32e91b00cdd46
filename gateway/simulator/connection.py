"""One exchange with a client. Every wait watches the socket, so a client's leaving is timed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from understudy.policies import jsonio

Message = Mapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Any], Awaitable[None]]

JSON = "application/json"
EVENTS = "text/event-stream"
MAX_BODY_BYTES = 256 * 2**20


class ClientLeft(Exception):
    pass


class Connection:
    def __init__(self, transport: asyncio.Transport, receive: Receive, send: Send) -> None:
        self._transport = transport
        self._receive = receive
        self._send = send

    async def read_body(self) -> bytes | None:
        """None if it is over the limit."""
        body = bytearray()
        while len(body) <= MAX_BODY_BYTES:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            body += message["body"]
            if not message["more_body"]:
                return bytes(body)
        return None

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if self._transport.is_closing():
            raise ClientLeft
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def send_json(self, status: int, value: Any, retry_after_s: int | None = None) -> None:
        body = jsonio.encode(value)
        headers = {"content-type": JSON, "content-length": str(len(body))}
        if retry_after_s is not None:
            headers["retry-after"] = str(retry_after_s)
        await self.start(status, headers)
        await self.write(body, last=True)

    async def wait(self, seconds: float) -> None:
        if seconds > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds == float("inf") else seconds):
                    # The request is read, so the only message left is the disconnect.
                    await self._receive()
                    raise ClientLeft

    async def pad(self, seconds: float, padding: bytes, every_s: float) -> None:
        clock = asyncio.get_running_loop().time
        until = clock() + seconds
        while until - clock() > every_s:
            await self.wait(every_s)
            await self.write(padding)
        await self.wait(until - clock())

    async def drop(self) -> None:
        self._transport.close()
        # Until the server sees the loss it would answer for us, with a 500.
        await self._receive()


@dataclass(slots=True)
class ReceivedCall:
    """Times are `time.monotonic()` seconds."""

    method: str
    path: str
    query: str
    # Names are in lower case.
    headers: dict[str, str]
    started_at: float
    raw_body: bytes = b""
    model: str | None = None
    generation_id: str | None = None
    cost_usd: float = 0
    state: Literal["open", "finished", "closed_early"] = "open"
    ended_at: float | None = None

    @property
    def body(self) -> Any:
        return jsonio.decode(self.raw_body)

    @property
    def finished(self) -> bool:
        return self.state == "finished"

    @property
    def closed_early(self) -> bool:
        """The client left before the reply ended."""
        return self.state == "closed_early"
