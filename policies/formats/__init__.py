"""The three wire formats. Everything outside this folder is the same for all of them."""

from understudy.policies.formats.base import WireFormat
from understudy.policies.formats.chat import Chat
from understudy.policies.formats.messages import Messages
from understudy.policies.formats.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, WireFormat] = {wire.name: wire for wire in (CHAT, RESPONSES, MESSAGES)}
