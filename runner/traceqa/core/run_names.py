"""The ids of runs, and the names that a user may give them."""

import os
import re
from datetime import UTC, datetime

from traceqa.core.errors import SetupError
from traceqa.core.text import one_line

_MAX_LENGTH = 64
# A name is typed in commands and is part of addresses, so it has nothing that needs quoting or looks like a flag.
_NAME = re.compile(r"\w[\w.+@-]*")
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")
_made_ids: set[str] = set()


def new_run_id() -> str:
    """Never the same twice in a process. Runs can start within one second, and the store would merge two of one id."""
    while True:
        run_id = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
        if run_id not in _made_ids:
            _made_ids.add(run_id)
            return run_id


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def why_not_a_name(name: object) -> str | None:
    """None if a run may have this name."""
    if not isinstance(name, str):
        return "It must be a string."
    if not _NAME.fullmatch(name):
        return "Start with a letter or a digit, and go on with those or any of . _ - + @, as in nightly-main."
    if len(name) > _MAX_LENGTH:
        return f"Use at most {_MAX_LENGTH} characters."
    if name.lower() == "latest":
        return "That word always means the latest run. Choose another."
    if is_run_id(name):
        return "It has the form of a run's id. Choose another."
    return None


def check_name(name: object) -> None:
    problem = why_not_a_name(name)
    if problem:
        raise SetupError(f"A run cannot be named {one_line(repr(name), 80)}. {problem}")
