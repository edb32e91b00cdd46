"""The helper process that sanitizes samples, so that no load or crash of it touches serving."""

import os
import pickle
from functools import lru_cache

import structlog

from understudy.evaluation.samples.cleaner import clean
from understudy.evaluation.sanitizer import Sanitizer
from understudy.gateway.processes.channel import Channel
from understudy.policies.errors import ConfigError

log = structlog.get_logger()

# The settings come as plain values, which spares this process the policy's imports.
_sanitizer = lru_cache(maxsize=32)(Sanitizer)


async def main() -> None:
    os.nice(15)
    channel = await Channel.to_parent()
    while message := await channel.receive():
        cleaned = []
        try:
            for record, rules, keeps_media in pickle.loads(message):
                cleaned.append(clean(record, _sanitizer(**rules), keeps_media=keeps_media))
                # A worker on this core would otherwise wait out our whole time slice.
                os.sched_yield()
        except ConfigError as error:
            # `serve` counts these samples as failed, and starts another helper after a pause.
            log.error("sanitizer_unusable", problem=str(error))
            return
        channel.send(pickle.dumps(cleaned))
