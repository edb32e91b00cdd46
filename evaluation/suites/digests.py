"""Hashes of settings and cases, which are the same on every machine and in every release."""

import hashlib
from typing import Any

from understudy.policies import jsonio
from understudy.policies.config.documents import Section
from understudy.policies.config.fields import SchemaFile, TextFile
from understudy.policies.jsonio import JsonObject


def digest(value: Any) -> str:
    return hashlib.sha256(jsonio.canonical(value)).hexdigest()[:16]


def settings_digest(settings: Any) -> str:
    """Files count by their content. A section with a `definition` says what counts of it."""
    return digest(_plain(settings))


def given_keys(section: Section) -> JsonObject:
    """Defaults are left out, so that a key added in a later release changes no hash."""
    return {
        name: value
        for name, field in type(section).model_fields.items()
        if (value := getattr(section, name)) != field.default
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Section):
        return _plain(value.definition() if hasattr(value, "definition") else given_keys(value))
    if isinstance(value, TextFile):
        return value.text
    if isinstance(value, SchemaFile):
        return value.content
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value
