"""Writes the reference pages from the code: `make docs`."""

import inspect
import json
import typing
from pathlib import Path

from pydantic import BaseModel

from understudy.gateway.cli.main import COMMANDS, build_app
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.gauges import GAUGES
from understudy.policies.config.policy import Policy

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = "<!-- Written by `make docs`. Edit the code that it describes. -->"
SHARED_FLAGS = ("--policy", "--json")


def table(headings, rows):
    lines = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |"
        for line in [headings, *rows]
    ]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def listed(words):
    return ", ".join(f"`{word}`" for word in words)


def inner_section(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(inner_section, typing.get_args(annotation))), None)


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [each for inner in typing.get_args(annotation) for each in choices(inner)]


def policy_sections(model, path, titles):
    """`titles` has each section that is written already, so that none is written twice."""
    title = titles[model] = ".".join(path)
    rows, below = [], []
    for name, field in model.model_fields.items():
        inner, meaning = inner_section(field.annotation), field.description
        assert inner or meaning, f"{model.__name__}.{name} has no description"
        if inner in titles:
            meaning += f", or the keys of `{titles[inner]}`"
        elif inner:
            is_named = typing.get_origin(field.annotation) is dict
            below += policy_sections(inner, [*path, name, *["NAME"] * is_named], titles)
        elif any(f"`{each}`" not in meaning for each in choices(field.annotation)):
            meaning += f": {listed(choices(field.annotation))}"
        default = "required" if field.is_required() else ""
        if not (default or field.default_factory or field.default in (None, (), {})):
            default = f"`{json.dumps(field.default, default=str)}`".replace('"', "")
        if meaning:
            rows.append([f"`{field.alias or name}`", default, meaning])
    heading = f"`{title}`" if path else "Top level"
    return [f"## {heading}\n\n{table(['Key', 'Default', 'Meaning'], rows)}", *below]


def policy_page():
    introduction = (
        "The policy is YAML, and paths in it are relative to its file. A route needs only\n"
        "`primary`. Headings give keys' paths."
    )
    sections = policy_sections(Policy, [], {})
    return "\n\n".join(["# Policy reference", GENERATED, introduction, *sections])


def command_section(command, words, shared):
    """Adds to `shared` the flags that are explained once for all commands."""
    usage, lines = ["understudy", *words], []
    for argument in command.assemble_argument_collection(parse_docstring=True):
        field, name = argument.field_info, argument.name
        notes = (argument.parameter.help or "").split()
        if name in SHARED_FLAGS:
            usage.append(f"[{name}]")
            shared[name] = " ".join(notes)
            continue
        if field.kind is not field.KEYWORD_ONLY:
            flag, name = f"[{name}] " if name.startswith("-") else "", field.name.upper()
            usage.append(flag + name if argument.required else f"[{flag}{name}]")
        elif argument.required:
            notes.append("Required.")
        if values := argument.get_choices():
            notes.append(f"One of {listed(values)}.")
        if field.default and not argument.required:
            notes.append(f"Default `{field.default}`.")
        if name != "ROUTE":
            lines.append(f"- `{name}`: {' '.join(notes)}")
    summary = f"`{' '.join(usage)}`\n\n{command.help.splitlines()[0]}"
    return "\n\n".join([f"## {' '.join(words)}", summary, "\n".join(lines)]).strip()


def commands_page():
    app, shared, sections = build_app(), {}, []
    for name in COMMANDS:
        below = {(name, each): app[name][each] for each in app[name] if not each.startswith("-")}
        for words, command in (below or {(name,): app[name]}).items():
            sections.append(command_section(command, words, shared))
    exits = [
        ["0", "Passed, or done"],
        ["1", "A gate, suite or calibration failed"],
        ["2", "Stopped at the spend cap"],
        ["3", "Bad configuration or usage, or a trial stopped by it"],
        ["4", "Not enough evidence"],
    ]
    flags = "\n".join(f"- `{name}`: {meaning}" for name, meaning in shared.items())
    top = [
        "# Command reference",
        GENERATED,
        "`[ROUTE]` limits a command to one route. Many take these flags:",
        flags,
    ]
    return "\n\n".join([*top, table(["Exit code", "Meaning"], exits), *sections])


def metrics_page():
    def metric_table(rows):
        return table(
            ["Metric", "Meaning"],
            [
                [f"`{name}{{{','.join(labels)}}}`".replace("{}", ""), text]
                for name, labels, text in rows
            ],
        )

    parts = [
        "# Metrics reference",
        GENERATED,
        "`/metrics` is on the admin port. Each is exact over a gateway's processes, so sum\n"
        "counters over replicas. Requests that pass through have the route `other`. `outcome` is\n"
        "one of the [outcomes](serving.md#outcomes), and `role` is `first`, `retry`, `hedge`,\n"
        "`fallback` or `shadow`.",
    ]
    families = [it for it in vars(metrics).values() if isinstance(it, metrics.Family)]
    for kind, suffix in (("counter", "_total"), ("histogram", ""), ("gauge", "")):
        rows = [(it.name + suffix, it.labels, it.meaning) for it in families if it.kind == kind]
        parts += [f"## {kind.title()}s", metric_table(rows)]
    stored = [(f"understudy_{name}", labels, text) for name, (text, labels) in GAUGES.items()]
    parts += ["## Gauges from the store", "Every replica reports the same, so take the `max`."]
    return "\n\n".join([*parts, metric_table(stored)])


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
