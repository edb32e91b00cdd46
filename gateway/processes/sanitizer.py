"""The helper process that sanitizes samples, so that no load or crash of it touches serving."""

import os
import pickle
import time
from functools import lru_cache

import anyio
import structlog

from understudy.evaluation.samples.cleaner import clean
from understudy.evaluation.sanitizer import Sanitizer
from understudy.gateway.processes.channel import Channel
from understudy.policies.errors import ConfigError

log = structlog.get_logger()

# The settings come as plain values, which spares this process the policy's imports.
_sanitizer = lru_cache(maxsize=32)(Sanitizer)


async def main() -> None:
    # On a busy machine, reading the word lists at low priority would hold up the first sample.
    Sanitizer().sanitize("Ada")
    os.nice(15)
    channel = await Channel.to_parent()
    while message := await channel.receive():
        try:
            # In a thread, so that a long job is not taken for a frozen process.
            cleaned = await anyio.to_thread.run_sync(_clean_all, message)
        except ConfigError as error:
            # `serve` counts these samples as failed, and starts another helper after a pause.
            log.error("sanitizer_unusable", problem=str(error))
            return
        channel.send(cleaned)


def _clean_all(jobs: bytes) -> bytes:
    cleaned, cpu_s = [], []
    for record, rules, keeps_media in pickle.loads(jobs):
        # The loading of a name model is no guide to what the next sample will take.
        sanitizer, began = _sanitizer(**rules), time.process_time()
        cleaned.append(clean(record, sanitizer, keeps_media=keeps_media))
        cpu_s.append(time.process_time() - began)
        # A worker on this core would otherwise wait out our whole time slice.
        os.sched_yield()
    return pickle.dumps((cleaned, cpu_s))
