"""A small disk of our own, to fill."""

import subprocess
from contextlib import contextmanager, suppress


class NoDisk(Exception):
    """Mounting needs root."""


@contextmanager
def small_disk(folder, size_mb, *options):
    folder.mkdir(exist_ok=True)
    options = ",".join([f"size={size_mb}m", *options])
    mounting = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]
    if subprocess.run(mounting, capture_output=True).returncode:
        raise NoDisk
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    assert disk.is_mount()
    filler = disk / "filler"
    with suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
    try:
        yield
    finally:
        filler.unlink()
