"""How much of what the agent did the analyst was really shown. It is measured on the text sent, not on its word."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from traceqa.workspace.prepare import Workspace
from traceqa.workspace.summary import step_file

_MOST_TURNS, _PROBES, _PROBE_WIDTH = 500, 8, 32


class Coverage(NamedTuple):
    share: float
    least_seen: list[int]


def coverage(workspace: Workspace, shown: Sequence[str]) -> Coverage | None:
    """Each of the agent's turns weighs the same, and counts by how many evenly spaced pieces of it were shown."""
    text, shares = "\n".join(shown), {}
    for turn in workspace.turns[:: len(workspace.turns) // _MOST_TURNS + 1]:
        if probes := _probes((workspace.root / step_file(turn)).read_text(encoding="utf-8")):
            shares[turn] = fmean(probe in text for probe in probes)
    return Coverage(round(fmean(shares.values()), 3), [n for n in shares if shares[n] < 0.5]) if shares else None


def _probes(step: str) -> list[str]:
    lines = (line.strip() for line in step.split("\n")[1:] if line not in ("says:", "thinks:"))
    body = "\n".join(line for line in lines if line and not (line.startswith("calls ") and line.endswith(":")))
    starts = range(0, len(body), max(_PROBE_WIDTH, len(body) // _PROBES + 1))
    return [max(body[start : start + _PROBE_WIDTH].split("\n"), key=len) for start in starts]
