"""Follows the policy file and the ledger. While one cannot be read, its last state stands. The
file is read only once it has stopped changing."""

import socket
import time
from contextlib import suppress

import structlog

from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.ledger.storage import read_standing, read_standings
from understudy.evaluation.store.database import Store, StoreError
from understudy.gateway.processes.environment import check_environment, check_ledger_keys
from understudy.gateway.settings import Project, load_project
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.boundary import contained
from understudy.policies.config.policy import Policy
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.standing import Standing
from understudy.policies.routing import Lineup

log = structlog.get_logger()

POLL_EVERY_S = 0.25


# A refused policy may be waiting for a file that we do not know to watch.
_POLLS_BETWEEN_SECOND_LOOKS = 8


class Follower:
    def __init__(self, project: Project, store: Store) -> None:
        # Replaced together, since other threads read them. No lineups: not read yet.
        self.current: tuple[Policy, dict[str, Lineup] | None] = (project.policy, None)
        self.file = PolicyFile(project)
        self._store = store
        self._proposed: Policy | None = project.policy
        self.refusal = ""
        self._held: set[tuple[str, str]] = set()
        for result in ("applied", "refused"):
            metrics.policy_reloads.of(result)
        metrics.policy_refused.of()

    @property
    def policy(self) -> Policy:
        return self.current[0]

    @property
    def has_read_ledger(self) -> bool:
        return self.current[1] is not None

    def poll(self) -> None:
        """Blocks. Raises StoreError, and ConfigError only with no earlier policy to go on with."""
        try:
            if project := self.file.poll():
                self.refusal = ""
                self._proposed = project.policy
        except ConfigError as error:
            self._refuse(error)
        except Exception as error:
            self._refuse(ConfigError(f"The policy cannot be read ({type(error).__name__})."))
        if not self.has_read_ledger:
            self._store.prepare()
        policy, delay = self.policy, None
        try:
            policy = self._take_proposal() or policy
        except Exception as error:
            if not self.has_read_ledger:
                raise
            # An edit that cannot be recorded yet must not keep a rollback from being read.
            delay = error
        standings = self._read_standings(policy)
        # A newer replica may have renamed a route. This one goes on as it was until its turn.
        lineups = {name: each.lineup for name, each in standings.items()}
        if not self.has_read_ledger:
            check_ledger_keys(policy, lineups)
        known = (self.current[1] or {}) | lineups
        if self.has_read_ledger and policy != self.policy:
            metrics.policy_reloads.of("applied").inc()
            log.info("policy_reloaded")
        self.current = policy, {name: known[name] for name in policy.routes if name in known}
        if delay:
            raise delay
        self._proposed = None
        metrics.policy_refused.of().set(bool(self.refusal))
        self._log_held(standings)

    def _read_standings(self, policy: Policy) -> dict[str, Standing]:
        """A route whose ledger makes no sense stays as it was, and the others move on."""
        try:
            return read_standings(self._store, policy)
        except StoreError:
            raise
        except Exception:
            standings = {}
            for name, route in policy.routes.items():
                with contained("ledger", route=name):
                    if standing := read_standing(self._store, name, route):
                        standings[name] = standing
            return standings

    def _take_proposal(self) -> Policy | None:
        if self._proposed is None or (self.has_read_ledger and self._proposed == self.policy):
            return None
        try:
            who = f"policy on {socket.gethostname()}"
            reconcile(self._store, self._proposed, who=who, now=time.time())
        except ConfigError as error:
            if not self.has_read_ledger:
                raise
            self._refuse(error)
            return None
        return self._proposed

    def _refuse(self, error: ConfigError) -> None:
        if str(error) != self.refusal:
            self.refusal = str(error)
            metrics.policy_reloads.of("refused").inc()
            log.error("policy_refused", problem=self.refusal)

    def _log_held(self, standings: dict[str, Standing]) -> None:
        held = {
            (route, each.variant.fingerprint): each
            for route, standing in standings.items()
            for each in standing.held
        }
        for key in held.keys() - self._held:
            name, missing = held[key].variant.name, held[key].missing
            log.warning("variant_held", route=key[0], variant=name, missing=missing)
        self._held = set(held)


class PolicyFile:
    def __init__(self, project: Project) -> None:
        self._project = project
        # Unknown, since the file may have changed since it was read.
        self._read_as: object = None
        self._last_seen: object = None
        self._polls_until_second_look: int | None = None

    def read_again(self) -> None:
        self._polls_until_second_look = 0

    def poll(self) -> Project | None:
        """A policy that was read just now, if any. Raises ConfigError for a bad one."""
        seen, earlier = self._signature(), self._last_seen
        self._last_seen = seen
        if self._polls_until_second_look:
            self._polls_until_second_look -= 1
        # An editor that truncates and then writes would show half of a policy in between.
        if seen != earlier or (seen == self._read_as and self._polls_until_second_look != 0):
            return None
        self._read_as, self._polls_until_second_look = seen, _POLLS_BETWEEN_SECOND_LOOKS
        project = load_project(self._project.policy_path)
        check_environment(project.policy)
        if project.store_url != self._project.store_url:
            raise ConfigError(f"{project.policy_path}: store has changed, which needs a restart.")
        self._project, self._polls_until_second_look = project, None
        return project

    def _signature(self) -> object:
        signature = []
        for path in (self._project.policy_path, *self._project.policy.files()):
            with suppress(OSError):
                status = path.stat()
                signature.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        return signature
