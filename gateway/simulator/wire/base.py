"""What each format must be able to write. An instance serves one call."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from understudy.gateway.simulator.behaviour import Error
from understudy.gateway.simulator.generation import Bill, Generation, Part
from understudy.policies import jsonio
from understudy.policies.jsonio import JsonObject

_ERROR_TYPES = {
    401: "authentication",
    402: "payment_required",
    403: "permission_denied",
    404: "not_found",
    408: "timeout",
    413: "payload_too_large",
    422: "unprocessable",
    429: "rate_limit_exceeded",
    502: "provider_unavailable",
    503: "provider_overloaded",
    504: "timeout",
    524: "timeout",
    529: "provider_overloaded",
}


@dataclass
class Writer(ABC):
    generation_id: str
    created: int
    model: str
    provider: str
    names_its_route: bool = False

    @abstractmethod
    def body(self, reply: Generation) -> JsonObject: ...

    @abstractmethod
    def failed_body(self, error: Error, said: Generation) -> JsonObject:
        """The body of a 200 that failed after saying `said`."""

    @abstractmethod
    def opening(self) -> list[JsonObject]:
        """The events that come before any output."""

    @abstractmethod
    def part_start(self, index: int, part: Part) -> list[JsonObject]: ...

    @abstractmethod
    def piece(self, index: int, part: Part, text: str) -> JsonObject: ...

    @abstractmethod
    def part_end(self, index: int, part: Part) -> list[JsonObject]: ...

    @abstractmethod
    def closing(self, reply: Generation) -> list[JsonObject]: ...

    @abstractmethod
    def error_event(self, error: Error) -> JsonObject: ...

    @staticmethod
    def error_body(error: Error) -> JsonObject:
        # As recorded, `error_type` is absent unless the scenario gives one.
        metadata = {"metadata": {"error_type": error.error_type}} if error.error_type else {}
        return {"error": {"message": error.message, "code": error.status, **metadata}}

    def frame(self, event: JsonObject) -> bytes:
        return b"data: %b\n\n" % jsonio.encode(event)

    def item_id(self, prefix: str, index: int) -> str:
        return f"{prefix}_{self.generation_id.rpartition('-')[2]}_{index}"

    @property
    def signature(self) -> str:
        return f"signed-by:{self.model}"

    @property
    def reasoning_format(self) -> str:
        formats = {
            "anthropic": "anthropic-claude-v1",
            "google": "google-gemini-v1",
            "openai": "openai-responses-v1",
        }
        return formats.get(self.model.partition("/")[0], "unknown")


def error_type_of(error: Error) -> str:
    usual = "invalid_request" if error.status < 500 else "server"
    return error.error_type or _ERROR_TYPES.get(error.status, usual)


def cost_fields(usage: Bill, prompt_name: str, completion_name: str) -> JsonObject:
    """With the caller's own key, `cost` is only OpenRouter's fee, which is waived here."""
    return {
        "cost": 0 if usage.byok else usage.cost_usd,
        "is_byok": usage.byok,
        "cost_details": {
            "upstream_inference_cost": usage.cost_usd,
            f"upstream_inference_{prompt_name}_cost": usage.prompt_usd,
            f"upstream_inference_{completion_name}_cost": usage.completion_usd,
        },
    }
