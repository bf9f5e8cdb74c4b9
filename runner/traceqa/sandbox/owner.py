"""Which process owns a container, so that the containers of a killed run can be removed.

A process holds a file lock for as long as it lives, and each of its containers has a label that names that lock.
"""

import atexit
import contextlib
import fcntl
import os
import re
import secrets
import time
from functools import cache
from http import HTTPStatus
from pathlib import Path

import docker
from docker.errors import APIError

STOP_SIGNAL = "SIGKILL"  # To remove a container, Podman would send SIGTERM and wait ten seconds.
_RUN_LABEL = "traceqa.run"
_OWNER_LABEL = "traceqa.owner"
_EXPIRES_LABEL = "traceqa.expires"
_EXPIRY_GRACE_SECONDS = 60
_REMOVAL_SECONDS = 10


@cache
def own_id() -> str:
    """This process's name as an owner. The first call takes the lock, which is released only when the process ends."""
    owner_id = secrets.token_hex(8)
    descriptor = os.open(_lock_file(owner_id), os.O_CREAT | os.O_EXCL | os.O_RDONLY, 0o644)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    atexit.register(_lock_file(owner_id).unlink, missing_ok=True)
    return owner_id


def labels(run_id: str, lifetime_seconds: float) -> dict[str, str]:
    expires_at = int(time.time() + lifetime_seconds)
    return {_RUN_LABEL: run_id, _OWNER_LABEL: own_id(), _EXPIRES_LABEL: str(expires_at)}


def sweep(api: docker.APIClient) -> int:
    """Remove the containers of dead owners, and expired ones, whether or not they started. Returns how many.

    A dead owner's lock file stays, because the engine may still be creating a container that it asked for.
    """
    removed = 0
    for container in api.containers(all=True, filters={"label": [_RUN_LABEL, _OWNER_LABEL, _EXPIRES_LABEL]}):
        if _has_died(container["Labels"][_OWNER_LABEL]) or _has_expired(container["Labels"][_EXPIRES_LABEL]):
            remove(api, container["Id"])
            removed += 1
    return removed


def remove(api: docker.APIClient, container: str) -> None:
    """Remove a container and its volumes, unless it is gone. If its removal has begun already, wait for that."""
    try:
        api.remove_container(container, force=True, v=True)
    except APIError as error:
        if error.status_code == HTTPStatus.CONFLICT:
            _wait_until_gone(api, container)
        elif error.status_code != HTTPStatus.NOT_FOUND:
            raise


def _wait_until_gone(api: docker.APIClient, container: str) -> None:
    """The wait is bounded and never fails, since the removal is another's to finish."""
    deadline = time.monotonic() + _REMOVAL_SECONDS
    with contextlib.suppress(APIError):  # The engine answers 404 once the container has gone.
        while time.monotonic() < deadline:
            api.inspect_container(container)
            time.sleep(0.05)


def _lock_file(owner_id: str) -> Path:
    # Every run on this machine must look in the same place, so $TMPDIR is ignored.
    return Path(f"/tmp/traceqa-{owner_id}.lock")


def _has_died(owner_id: str) -> bool:
    """True only if the owner's lock is here and free. With no lock here, it may be alive on another machine."""
    if not re.fullmatch("[0-9a-f]{16}", owner_id):
        return False
    try:
        with _lock_file(owner_id).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _has_expired(expires_at: str) -> bool:
    return expires_at.isdigit() and time.time() > int(expires_at) + _EXPIRY_GRACE_SECONDS
