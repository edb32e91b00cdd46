"""Writes the reference pages from the code: `make docs`."""

import inspect
import io
import json
import typing
from pathlib import Path

from cyclopts import App
from pydantic import BaseModel
from rich.console import Console

from understudy.gateway.cli.main import COMMANDS, build_app
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.gauges import GAUGES
from understudy.policies.config.policy import Policy

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = "<!-- Written by `make docs`. Edit the code that it describes. -->"


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def inner_section(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(inner_section, typing.get_args(annotation))), None)


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [each for inner in typing.get_args(annotation) for each in choices(inner)]


def policy_sections(model, path):
    rows, below = [], []
    for name, field in model.model_fields.items():
        if inner := inner_section(field.annotation):
            is_named = typing.get_origin(field.annotation) is dict
            below += policy_sections(inner, [*path, name, *(["NAME"] if is_named else [])])
        meaning = field.description or "See below"
        assert inner or field.description, f"{model.__name__}.{name} has no description"
        if words := [f"`{each}`" for each in choices(field.annotation) if not inner]:
            meaning += f". Values: {', '.join(words)}"
        has_default = not field.default_factory and field.default not in (None, (), {})
        default = (
            f"`{json.dumps(field.default, default=str)}`".replace('"', "") if has_default else ""
        )
        rows.append(
            [f"`{field.alias or name}`", "required" if field.is_required() else default, meaning]
        )
    title = f"`{'.'.join(path)}`" if path else "Top level"
    return [f"## {title}\n\n{table(['Key', 'Default', 'Meaning'], rows)}", *below]


def policy_page():
    introduction = (
        "The policy is YAML, and paths in it are relative to its file. A route needs only\n"
        "`primary`. [Routing and the race](serving.md) explains the main keys."
    )
    return "\n\n".join(
        ["# Policy reference", GENERATED, introduction, *policy_sections(Policy, [])]
    )


def command_help(app, words):
    console = Console(file=io.StringIO(), width=160, color_system=None)
    app.help_print(words, console=console)
    text = "\n".join(line.rstrip() for line in console.file.getvalue().strip().splitlines())
    return f"## {' '.join(words)}\n\n```text\n{text}\n```"


def commands_page():
    app = build_app()
    app.help_formatter = "plain"
    exits = [
        ["0", "Passed, or done"],
        ["1", "Regressed: a gate, suite or calibration failed"],
        ["2", "Stopped at the spend cap"],
        ["3", "Bad configuration or usage, which includes a trial that it has stopped"],
        ["4", "Not enough evidence"],
    ]
    parts = ["# Command reference", GENERATED, table(["Exit code", "Meaning"], exits)]
    for name in COMMANDS:
        command: App = app[name]
        below = [[name, each] for each in command if not each.startswith("-")]
        parts += [command_help(app, words) for words in below or [[name]]]
    return "\n\n".join(parts)


def metrics_page():
    def row(name, kind, labels, meaning):
        return [f"`{name}`", kind, ", ".join(f"`{label}`" for label in labels), meaning]

    own = [
        row(it.name + ("_total" if it.kind == "counter" else ""), it.kind, it.labels, it.meaning)
        for it in vars(metrics).values()
        if isinstance(it, metrics.Family)
    ]
    shared = [
        row(f"understudy_{name}", "gauge", labels, text) for name, (text, labels) in GAUGES.items()
    ]
    headings = ["Metric", "Type", "Labels", "Meaning"]
    return "\n\n".join(
        [
            "# Metrics reference",
            GENERATED,
            "`/metrics` is on the admin port. `route` and `variant` come from the policy, and\n"
            "requests that pass through have the route `other`. `outcome` is one of the\n"
            "[outcomes](serving.md#outcomes), and `role` is `first`, `retry`, `hedge`,\n"
            "`fallback` or `shadow`.",
            "## Per gateway",
            "Each is exact over a gateway's processes. Sum counters over replicas.",
            table(headings, own),
            "## From the store\n\nEvery replica reports the same, so take the `max`.",
            table(headings, shared),
        ]
    )


def pages():
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema"
    } | Policy.model_json_schema()
    # A route's `primary` may come from `defaults`, which takes a route's keys.
    del schema["$defs"]["Route"]["required"]
    schema["properties"]["defaults"]["$ref"] = "#/$defs/Route"
    return {
        "policy.md": policy_page(),
        "commands.md": commands_page(),
        "metrics.md": metrics_page(),
        "policy.schema.json": json.dumps(schema, indent=1),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text + "\n")
