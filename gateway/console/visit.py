"""What a page is given and what it gives back, with no HTTP in it."""

from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlencode

from understudy.evaluation.store.database import Store
from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy


class NotFound(Exception):
    """Its message is shown."""


@dataclass(frozen=True)
class Visit:
    store: Store
    policy: Policy
    now: float
    # The query of a GET, or the form of a POST.
    fields: dict[str, list[str]]
    # For the record of a change.
    who: str

    def field(self, name: str) -> str:
        return self.fields.get(name, [""])[0]

    def number(self, name: str, default: int, most: int) -> int:
        typed = self.field(name)
        return min(max(int(typed[:12]), 1), most) if typed.isdecimal() else default

    @property
    def route(self) -> str:
        name = self.field("route")
        if name not in self.policy.routes:
            hint = suggestion(name, self.policy.routes)
            raise NotFound(f"The policy has no route {name!r}. {hint}")
        return name


@dataclass(frozen=True)
class Page:
    template: str
    values: dict[str, object] = field(default_factory=dict)
    status: HTTPStatus = HTTPStatus.OK


@dataclass(frozen=True)
class Redirect:
    to: str


@dataclass(frozen=True)
class Download:
    file_name: str
    json_lines: bytes


Reply = Page | Redirect | Download


def url(page: str, **fields: object) -> str:
    """Names go in the query, since they may hold slashes."""
    query = urlencode({name: value for name, value in fields.items() if value}, safe="/")
    return f"/{page}?{query}" if query else f"/{page}"


def problem(status: HTTPStatus, title: str, message: str) -> Page:
    is_passing = status is HTTPStatus.SERVICE_UNAVAILABLE
    return Page("problem", {"title": title, "message": message, "is_passing": is_passing}, status)
