"""Finds the policy, the store and the keys, from flags and the environment."""

import os
from dataclasses import dataclass
from pathlib import Path

from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy, load_policy
from understudy.policies.config.route import Route
from understudy.policies.errors import ConfigError
from understudy.policies.routing import OPENROUTER


@dataclass(frozen=True)
class Project:
    policy_path: Path
    policy: Policy

    @property
    def store_url(self) -> str:
        if url := os.environ.get("UNDERSTUDY_STORE"):
            return url
        if (file := self.policy.store.removeprefix("sqlite:///")) != self.policy.store:
            return f"sqlite:///{self.policy_path.parent.absolute() / Path(file).expanduser()}"
        return self.policy.store

    def route(self, name: str) -> Route:
        if name not in self.policy.routes:
            hint = suggestion(name, self.policy.routes)
            raise ConfigError(f"{self.policy_path}: has no route {name!r}. {hint}")
        return self.policy.routes[name]


def policy_path(given: Path | None) -> Path:
    return given or Path(os.environ.get("UNDERSTUDY_POLICY") or "understudy.yaml")


def load_project(given: Path | None) -> Project:
    path = policy_path(given)
    if not path.exists():
        raise ConfigError(
            f"{path}: no such file. Write one with `understudy init`, or name yours with --policy."
        )
    return Project(path, load_policy(path))


def secret(variable: str, needed_for: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise ConfigError(f"{variable} is not set. Set it to {needed_for}.")
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{variable} holds a line break or a character that is not ASCII.")
    return value


def upstream_key(policy: Policy, name: str) -> str | None:
    variable = policy.upstreams[name].api_key_env
    return secret(variable, f"the key for upstream {name}") if variable else None


def operator_key(policy: Policy) -> str:
    """OpenRouter's own key, which callers may present too. A policy may have no need of one."""
    return os.environ.get(policy.upstreams[OPENROUTER].api_key_env or "", "").strip()


def client_keys() -> list[str]:
    return os.environ.get("UNDERSTUDY_CLIENT_KEYS", "").replace(",", " ").split()
