"""`defaults`: route keys that are written once. They are copied into each route before it is
checked, so nothing else knows of them, and a change to one is on every route's record."""

from typing import Any

from understudy.policies.config.documents import KeyPath, Section, mistake, plain_key, suggestion
from understudy.policies.config.route import Route

_OWN = {
    "match": "would send the same requests to every route",
    "override": "would let every new route past the ledger",
}


def with_defaults(policy: dict[str, Any]) -> dict[str, Any]:
    defaults, routes = policy["defaults"], policy.get("routes")
    if not (isinstance(defaults, dict) and isinstance(routes, dict)):
        return policy
    for key in defaults:
        if plain_key(key) not in Route.model_fields:
            hint = suggestion(plain_key(key), Route.model_fields)
            raise mistake(["defaults", key], f"is not a key of a route. {hint}")
        if harm := _OWN.get(plain_key(key)):
            raise mistake(["defaults", key], f"{harm}. Move it to the route that it is for.")
    merged = {
        name: _merged(Route, defaults, {} if it is None else it) for name, it in routes.items()
    }
    return policy | {"routes": merged}


def _merged(section: type[Section], defaults: Any, own: Any) -> Any:
    """Sections are merged key by key, and `variants` by name. Anything else is one value."""
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return own
    left = {plain_key(key): value for key, value in defaults.items()}
    merged = dict(own)
    for key, value in own.items():
        default = left.pop(name := plain_key(key), None)
        if inner := _inner_section(section, name):
            merged[key] = _merged(inner, default, value)
        elif name == "variants" and isinstance(default, dict) and isinstance(value, dict):
            merged[key] = default | value
    return left | merged


def _inner_section(section: type[Section], name: str) -> type[Section] | None:
    kind: Any = section.model_fields[name].annotation if name in section.model_fields else None
    kinds = [each for each in getattr(kind, "__args__", [kind]) if each is not type(None)]
    is_section = len(kinds) == 1 and isinstance(kinds[0], type) and issubclass(kinds[0], Section)
    return kinds[0] if is_section else None


def in_defaults(keys: KeyPath, policy: Any) -> KeyPath | None:
    """The place in `defaults` that a route's value came from."""
    if len(keys) < 3 or keys[0] != "routes":
        return None
    there = ["defaults", *keys[2:]]
    return there if _depth(policy, there) - 1 > max(_depth(policy, keys) - 2, 0) else None


def _depth(value: Any, keys: KeyPath) -> int:
    """How many of the keys are written."""
    for depth, key in enumerate(keys):
        if not isinstance(value, dict):
            # A list or a single value is never merged, so all that is in it is written here.
            return depth if value is None else len(keys)
        written = {plain_key(name): each for name, each in value.items()}
        if plain_key(key) not in written:
            return depth
        value = written[plain_key(key)]
    return len(keys)
