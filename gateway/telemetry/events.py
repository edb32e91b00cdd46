"""PostHog events for attempts and for changes to who serves. They carry no text, and a user only
as a keyed hash."""

import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from understudy.evaluation.ledger.storage import history
from understudy.evaluation.records import AttemptRecord, RequestRecord
from understudy.evaluation.store.database import Store
from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.buffer import WriteBuffer, in_records
from understudy.gateway.telemetry.flags import posthog_keys
from understudy.policies.answers import FAILED
from understudy.policies.config.policy import Policy
from understudy.policies.config.services import PostHogSettings
from understudy.policies.ledger.state import Change

if TYPE_CHECKING:
    from posthog import Posthog

_ANONYMOUS = {"$process_person_profile": False}


class PostHogEvents:
    def __init__(self, store: Store, current_policy: Callable[[], Policy]) -> None:
        self._store = store
        self._current_policy = current_policy
        self._settings: PostHogSettings | None = None
        self._client: Posthog | None = None
        self._last_change_id: int | None = None
        # One at a time, since what has been sent cannot be taken back with a batch that fails.
        self._requests = WriteBuffer[RequestRecord](
            "posthog", 20_000, self._send_generations, in_records, batch_weight=1
        )

    def add(self, records: list[RequestRecord]) -> None:
        if self._wanted():
            self._requests.add(records)

    def send(self) -> None:
        """Blocks on the store, but not on PostHog: its SDK uploads from threads of its own."""
        if (settings := self._wanted()) != self._settings:
            self._reconnect(settings)
        self._requests.write()
        if self._client and self._last_change_id is not None:
            for change in history(self._store, after_id=self._last_change_id, limit=100):
                self._send_change(self._client, change)
                self._last_change_id = change.id

    def close(self) -> None:
        """Blocks while it uploads."""
        if self._client:
            self._client.flush()

    def _wanted(self) -> PostHogSettings | None:
        settings = self._current_policy().posthog
        return settings if settings and settings.events else None

    def _reconnect(self, settings: PostHogSettings | None) -> None:
        self._last_change_id = max((each.id for each in history(self._store, limit=1)), default=0)
        self.close()
        self._settings, self._client = settings, None
        if settings and (keys := posthog_keys(self._current_policy())):
            from posthog import Posthog

            self._client = Posthog(keys[0], host=settings.host)

    def _send_generations(self, records: list[RequestRecord]) -> None:
        if not (client := self._client):
            return
        for record in records:
            who = self._store.keyed_hash(record.user) if record.user else record.id
            for attempt in record.attempts:
                queued = client.capture_ai(
                    "$ai_generation",
                    distinct_id=who,
                    timestamp=datetime.fromtimestamp(record.at, UTC),
                    properties=_generation(record, attempt),
                )
                if queued is None:
                    metrics.dropped.of("posthog").inc()

    def _send_change(self, client: "Posthog", change: Change) -> None:
        properties = {"route": change.route, "change": change.kind.value, "variant": change.variant}
        # Every replica sends it with the same id and time, by which PostHog drops repeats.
        name = self._store.keyed_hash(f"change {change.id}")
        client.capture(
            "understudy_rollout",
            distinct_id="understudy",
            uuid=str(uuid.uuid5(uuid.NAMESPACE_OID, name)),
            timestamp=datetime.fromtimestamp(change.at, UTC),
            properties=properties | {"percent": change.evidence.get("percent")} | _ANONYMOUS,
        )


def _generation(record: RequestRecord, attempt: AttemptRecord) -> dict[str, Any]:
    first_output_ms = attempt.first_output_ms
    return _ANONYMOUS | {
        "$ai_trace_id": record.id,
        "$ai_span_name": record.route,
        "$ai_model": attempt.model,
        "$ai_provider": "openrouter" if "/" in attempt.model else None,
        "$ai_input_tokens": attempt.input_tokens,
        "$ai_output_tokens": attempt.output_tokens,
        "$ai_total_cost_usd": attempt.cost_usd,
        "$ai_latency": attempt.latency_ms / 1000,
        "$ai_time_to_first_token": None if first_output_ms is None else first_output_ms / 1000,
        "$ai_stream": record.streamed,
        "$ai_is_error": attempt.outcome in FAILED,
        "route": record.route,
        "variant": attempt.variant,
        "role": attempt.role.value,
        "outcome": attempt.outcome.value,
        "assigned": record.assigned,
        "served": attempt.variant == record.served_by,
        "cost_is_estimate": attempt.cost_is_estimate,
        "provider": attempt.provider or None,
        "answering_model": attempt.answering_model or None,
        "generation_id": attempt.generation_id or None,
        "finish_reason": attempt.finish_reason or None,
        "site": record.kind.site,
        "prompt_hash": record.kind.prompt,
        "size": record.kind.size,
    }
