"""The sources that are on this machine: files and folders, and traces that a program holds."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from traceqa.core.errors import SetupError
from traceqa.core.trace import Role, Trace
from traceqa.sources import rewards
from traceqa.sources.finish import finish
from traceqa.sources.problems import unreadable
from traceqa.sources.readers import cua
from traceqa.sources.source import Found
from traceqa.sources.walk import Walk


def locate(reference: str) -> Path:
    """The file or folder that the user means."""
    if reference.startswith("cua:"):
        return cua.locate(reference.removeprefix("cua:"))
    if re.match(r"\w+://", reference):
        raise SetupError(f"{reference} is not a hud.ai link, and no other address is fetched. Download it first.")
    path = Path(reference).expanduser()
    if not reference or not os.path.exists(path):
        raise SetupError(f"There is no file or folder {reference!r}. Give a path, hud:job/ID or cua:RUN_ID.")
    return path


@dataclass
class PathSource:
    """A file or a folder. The sources of a scan share one walk, so a file that two of them hold is read once."""

    path: Path
    walk: Walk
    service: str | None = None

    def find(self) -> Iterator[Found]:
        return self.walk.traces(self.path)

    def fetch(self, found: Found) -> Trace:
        return found.trace

    def close(self) -> None:
        """Nothing stays open between calls."""


@dataclass
class PythonSource:
    """A trace that was passed to the Python API."""

    trace: Trace
    service: str | None = None

    def find(self) -> Iterator[Found]:
        # A trace that was loaded from a file may have been changed since, so that file is not what will be judged.
        yield Found(finish(_checked(replace(self.trace, location=None))), Path())

    def fetch(self, found: Found) -> Trace:
        return found.trace

    def close(self) -> None:
        """Nothing stays open between calls."""


def _checked(trace: Trace) -> Trace:
    """No reader has checked it, and these two mistakes would keep it from the gate or from the score."""
    roles = get_args(Role)
    for number, step in enumerate(trace.steps, start=1):
        if step.role not in roles:
            why = f"step {number} has the role {step.role!r}, so give it one of {', '.join(roles)}"
            return replace(unreadable(trace.id, trace.format, "this trace from Python", why), task_id=trace.task_id)

    if trace.reward is None or math.isfinite(trace.reward):
        return trace
    ungraded = replace(trace, reward=None, grading=replace(trace.grading, is_expected=True), gaps=list(trace.gaps))
    rewards.grade(ungraded, float(trace.reward))
    return ungraded
