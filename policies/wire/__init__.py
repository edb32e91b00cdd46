"""The three wire formats. Everything outside this folder is the same for all of them."""

from understudy.policies.wire.base import WireFormat
from understudy.policies.wire.chat import Chat
from understudy.policies.wire.messages import Messages
from understudy.policies.wire.responses import Responses

__all__ = [
    "CHAT",
    "FORMATS",
    "MESSAGES",
    "RESPONSES",
    "assembly",
    "base",
    "conversation",
    "draft",
    "headers",
    "limits",
    "logged",
    "reader",
    "rendering",
    "strict_schema",
]

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, WireFormat] = {wire.name: wire for wire in (CHAT, RESPONSES, MESSAGES)}
