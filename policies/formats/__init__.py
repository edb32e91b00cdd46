"""The three wire formats. Everything outside this folder is the same for all of them."""

from policies.formats.base import WireFormat
from policies.formats.chat import Chat
from policies.formats.messages import Messages
from policies.formats.responses import Responses

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), Messages()
FORMATS: dict[str, WireFormat] = {wire.name: wire for wire in (CHAT, RESPONSES, MESSAGES)}
