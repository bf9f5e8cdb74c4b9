"""Whose a container is. A process holds a lock for as long as it lives, and its containers name that lock."""

import atexit
import contextlib
import fcntl
import os
import re
import secrets
import time
from functools import cache
from pathlib import Path

import docker
from docker.errors import APIError

RUN, _OWNER, _EXPIRES = "traceqa.run", "traceqa.owner", "traceqa.expires"


def _lock_file(owner: str) -> Path:
    return Path(f"/tmp/traceqa-{owner}.lock")  # Not $TMPDIR: every run on this machine must look in one place.


@cache
def owner() -> str:
    name = secrets.token_hex(8)
    fcntl.flock(os.open(_lock_file(name), os.O_CREAT | os.O_EXCL | os.O_RDONLY, 0o644), fcntl.LOCK_EX)
    atexit.register(_lock_file(name).unlink, missing_ok=True)
    return name


def labels(run_id: str, lifetime: float) -> dict[str, str]:
    return {RUN: run_id, _OWNER: owner(), _EXPIRES: str(int(time.time() + lifetime))}


def _has_died(name: str) -> bool:
    """With no such lock here, the owner may be alive on another machine that shares the engine."""
    if not re.fullmatch("[0-9a-f]{16}", name):
        return False
    try:
        with _lock_file(name).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def sweep(api: docker.APIClient) -> int:
    """Remove the containers of dead runs, and those past their time, started or not."""
    removed, dead = 0, set()
    for container in api.containers(all=True, filters={"label": [RUN, _OWNER, _EXPIRES]}):
        name, expires = container["Labels"][_OWNER], container["Labels"][_EXPIRES]
        if name in dead or _has_died(name):
            dead.add(name)
        elif not (expires.isdigit() and int(expires) + 60 < time.time()):
            continue
        remove(api, container["Id"])
        removed += 1
    for name in dead:
        with contextlib.suppress(OSError):
            _lock_file(name).unlink()
    return removed


def remove(api: docker.APIClient, container: str, *, volumes: bool = True) -> None:
    try:
        api.remove_container(container, force=True, v=volumes)
    except APIError as error:
        if error.status_code not in (404, 409):  # Gone already, or going.
            raise
