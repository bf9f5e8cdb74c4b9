"""Real disks that are read-only or full. Mounting needs root, so the tests that use them are skipped without it."""

import subprocess
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def mounted(folder, *arguments):
    try:
        subprocess.run(["mount", *map(str, arguments), folder], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("This user cannot mount a folder.")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def read_only(folder):
    return mounted(folder, "--bind", "-o", "ro", folder)


def small_disk(folder):
    folder.mkdir()
    return mounted(folder, "-t", "tmpfs", "-o", "size=8m", "tmpfs")


def fill(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
