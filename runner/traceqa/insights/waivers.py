"""Which findings a file of waivers covers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from traceqa.core.records import Analysis, StoredRun
from traceqa.insights.globs import GlobIndex, has_wildcard, members
from traceqa.insights.policy import Waiver

# Traces that share an id get the suffixes ~2, ~3 and so on, in the order in which they are read.
_SUFFIX = re.compile(r"~\d+$")
# The keys of a waiver that may hold a glob. A result has an attribute of each name.
_KEYS = ("agent", "trace_id", "task_id", "kind")


@dataclass
class Waived:
    """The findings that waivers cover, and the waivers that cover none."""

    reasons: dict[str, str] = field(default_factory=dict)  # By the id of each analysis that is covered.
    stale: list[str] = field(default_factory=list)  # A sentence for each waiver that covers nothing.
    by_glob: Counter[str] = field(default_factory=Counter)  # For each glob, the findings that no exact waiver covers.

    def take_account_of(self, other: "Waived") -> None:
        """A waiver that covers something in another view of the same run is in use too."""
        stale_in_both = set(other.stale)
        self.stale = [sentence for sentence in self.stale if sentence in stale_in_both]
        self.by_glob |= other.by_glob


def apply_waivers(waivers: Sequence[Waiver], run: StoredRun) -> Waived:
    waived = Waived()
    if not waivers:
        return waived
    findings = _Findings(run)
    today = date.today()
    globs: list[tuple[Waiver, int]] = []
    for waiver in waivers:
        if waiver.expires and waiver.expires < today:
            waived.stale.append(f"{waiver} expired on {waiver.expires}.")
            continue
        glob_keys = findings.glob_keys(waiver)
        if findings.is_ambiguous(waiver):
            waived.stale.append(f"{waiver} covers nothing, since several tasks use that id. Add its task_id.")
        elif glob_keys:
            matches = findings.matching(waiver, glob_keys)
            if matches:
                globs.append((waiver, matches))
            else:
                waived.stale.append(_why_stale(waiver, "flagged result"))
        else:
            covered = findings.named_by(waiver)
            if not covered:
                waived.stale.append(_why_stale(waiver, "finding"))
            for finding in covered:
                waived.reasons[finding.analysis_id] = f"Waived: {waiver.reason}"
    _add_globs(waived, globs, findings.flagged)
    return waived


def _add_globs(waived: Waived, globs: Sequence[tuple[Waiver, int]], flagged: Sequence[Analysis]) -> None:
    """A finding takes its reason from a waiver that names it, or else from the first glob that matches it."""
    seen = 0
    for waiver, matches in globs:
        for index in members(matches & ~seen):
            analysis_id = flagged[index].analysis_id
            if analysis_id not in waived.reasons:
                waived.reasons[analysis_id] = f"Waived: {waiver.reason} (by the glob {waiver})"
                waived.by_glob[str(waiver)] += 1
        seen |= matches


def _why_stale(waiver: Waiver, wanted: str) -> str:
    if "[" in (waiver.trace_id or "") or "[" in (waiver.task_id or ""):
        return f"{waiver} matches no {wanted}. Brackets stand for themselves: only * and ? are wildcards."
    return f"{waiver} matches no {wanted}."


class _Findings:
    """A run's findings, indexed so that no waiver has to look at them all."""

    def __init__(self, run: StoredRun) -> None:
        self.flagged: list[Analysis] = []
        self._indexes: dict[str, GlobIndex] = {}
        self._sharing_an_id: dict[str, dict[str, str | None]] = defaultdict(dict)
        self._by_trace: dict[str | None, list[Analysis]] = defaultdict(list)
        # By agent, task and kind. Each finding is also under the kind None, for the waivers that name no kind.
        self._by_task: dict[tuple[str, str | None, str | None], list[Analysis]] = defaultdict(list)
        self._with_wildcards: set[tuple[str, str]] = set()  # Each key and value of a result that looks like a glob.
        for analysis in run.analyses:
            if analysis.outcome == "flagged":
                self.flagged.append(analysis)
            for key in _KEYS:
                value = getattr(analysis, key)
                if value and has_wildcard(value):
                    self._with_wildcards.add((key, value))
            if analysis.trace_id:
                self._sharing_an_id[_without_suffix(analysis.trace_id)][analysis.trace_id] = analysis.task_id
            if analysis.is_finding:
                self._by_trace[analysis.trace_id].append(analysis)
                for kind in {analysis.kind, None}:
                    self._by_task[analysis.agent, analysis.task_id, kind].append(analysis)

    def glob_keys(self, waiver: Waiver) -> list[str]:
        """The waiver's keys that hold a glob. A value that the run has, wildcards and all, means only itself."""
        if waiver.literal:
            return []
        keys = []
        for key in _KEYS:
            value = getattr(waiver, key)
            if value and has_wildcard(value) and (key, value) not in self._with_wildcards:
                keys.append(key)
        return keys

    def is_ambiguous(self, waiver: Waiver) -> bool:
        """Whether it names only a trace, by an id that traces of several tasks share."""
        if not waiver.trace_id or waiver.task_id:
            return False
        return len(set(self._tasks_by_trace(waiver.trace_id).values())) > 1

    def named_by(self, waiver: Waiver) -> list[Analysis]:
        """The findings that a waiver with no glob covers."""
        if waiver.trace_id:
            candidates = self._by_trace.get(_id_in_this_run(waiver, self._tasks_by_trace(waiver.trace_id)), [])
        else:
            candidates = self._by_task.get((waiver.agent, waiver.task_id, waiver.kind), [])
        return [finding for finding in candidates if _covers(waiver, finding)]

    def matching(self, waiver: Waiver, glob_keys: Sequence[str]) -> int:
        """The set of `flagged` that a waiver with a glob covers. No other result is ever covered by one."""
        matches = (1 << len(self.flagged)) - 1
        for key in _KEYS:
            value = getattr(waiver, key)
            if value is not None and matches:
                index = self._index(key)
                matches &= index.matching(value) if key in glob_keys else index.equal_to(value)
        return matches

    def _index(self, key: str) -> GlobIndex:
        if key not in self._indexes:
            self._indexes[key] = GlobIndex([getattr(finding, key) for finding in self.flagged])
        return self._indexes[key]

    def _tasks_by_trace(self, trace_id: str) -> Mapping[str, str | None]:
        return self._sharing_an_id.get(_without_suffix(trace_id), {})


def _without_suffix(trace_id: str) -> str:
    return _SUFFIX.sub("", trace_id)


def _id_in_this_run(waiver: Waiver, tasks_by_trace: Mapping[str, str | None]) -> str | None:
    """A waiver that names a trace and its task still finds it when another task's trace was read first."""
    of_its_task = [trace_id for trace_id, task_id in tasks_by_trace.items() if task_id == waiver.task_id]
    if waiver.task_id and len(of_its_task) == 1 and _without_suffix(of_its_task[0]) == waiver.trace_id:
        return of_its_task[0]
    return waiver.trace_id


def _covers(waiver: Waiver, finding: Analysis) -> bool:
    if waiver.agent != finding.agent:
        return False
    if waiver.task_id not in (None, finding.task_id) or waiver.kind not in (None, finding.kind):
        return False
    # An unproven finding may be a new problem, so only a waiver that names its trace covers it.
    return bool(finding.verdict or waiver.trace_id or finding.trace_id is None)
