"""The helper process that sanitizes samples, so that no load or crash of it touches serving."""

import os
import pickle
from functools import lru_cache

from evaluation.samples.cleaning import clean
from evaluation.sanitizer import Sanitizer
from gateway.processes.channel import Channel
from gateway.processes.loop import run_loop

# The settings come as plain values, which spares this process the policy's imports.
_sanitizer = lru_cache(maxsize=32)(Sanitizer)


async def _work() -> None:
    channel = await Channel.to_parent()
    while message := await channel.receive():
        jobs = pickle.loads(message)
        channel.send(pickle.dumps([clean(record, _sanitizer(**rules)) for record, rules in jobs]))


if __name__ == "__main__":
    os.nice(10)
    run_loop(_work)
