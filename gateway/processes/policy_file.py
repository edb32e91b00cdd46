"""Notices that the policy has changed, and reads it only once it has stopped changing."""

from contextlib import suppress

from understudy.gateway.readiness import check_environment
from understudy.gateway.settings import Project, load_project
from understudy.policies.errors import ConfigError

# A refused policy may be waiting for a file that we do not know to watch.
_POLLS_BETWEEN_SECOND_LOOKS = 8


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
