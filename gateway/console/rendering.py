"""The templates' environment. Whatever they print is escaped, so stored text stays text."""

from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from understudy.evaluation import units
from understudy.evaluation.reports import gate as gate_wording
from understudy.evaluation.reports import status as status_wording
from understudy.evaluation.units import printable
from understudy.gateway.console.visit import Page, url

_HERE = Path(__file__).parent


def render(page: Page, **around: object) -> str:
    return _ENVIRONMENT.get_template(f"{page.template}.html").render(page.values | around)


def _prose(sentences: str) -> Markup:
    """Our own sentences put commands and keys between backticks."""
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(printable(sentences).split("`"))
    )


def _shown(value: object) -> object:
    """A direction override in stored text could make it read as something else."""
    return printable(value) if type(value) is str else value


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader([_HERE / "templates", _HERE / "static"]),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals |= {
    "url": url,
    "units": units,
    "gate_words": gate_wording,
    "status_words": status_wording,
}
_ENVIRONMENT.filters |= {
    "prose": _prose,
    "json": _as_json,
    "number": "{:,.0f}".format,
    "rate": units.rate_text,
    "ms": units.ms_text,
    "usd": units.usd_text,
    "utc": units.utc_text,
}
