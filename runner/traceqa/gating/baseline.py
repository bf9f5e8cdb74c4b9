"""Telling old findings from new ones. Trace ids change between runs, so it goes by agent, task and kind."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from traceqa.analysis.result import JUDGED, kind_of
from traceqa.gating.tables import read_table
from traceqa.sources.loose import label, mapping
from traceqa.store.records import Analysis


@dataclass
class Rates:
    _judged: Counter[tuple[str, str]] = field(default_factory=Counter)
    _flagged: Counter[tuple[str, str, str | None]] = field(default_factory=Counter)

    @classmethod
    def of(cls, analyses: Iterable[Analysis]) -> "Rates":
        rates = cls()
        for analysis in analyses:
            rates._add(analysis.agent, analysis.task_id, analysis.outcome, analysis.kind)
        return rates

    @classmethod
    def read(cls, path: Path) -> "Rates":
        """From what `traceqa results` exports, as JSON Lines or CSV."""
        rates = cls()
        for _, row in read_table(path, ["agent", "task_id", "outcome"]):
            kind = label(row.get("kind")) or kind_of(mapping(row.get("verdict")))
            rates._add(str(row["agent"]), label(row["task_id"]), str(row["outcome"]).lower(), kind)
        return rates

    def _add(self, agent: str, task: str | None, outcome: str, kind: str | None) -> None:
        if task and outcome in JUDGED:
            self._judged[agent, task] += 1
            self._flagged[agent, task, kind] += outcome == "flagged"

    def excuses(self, finding: Analysis, now: "Rates") -> bool:
        """From one finding in one run the rate could never rise, so that excuses only one."""
        task = finding.agent, finding.task_id or ""
        is_too_thin = self._judged[task] == 1 < now._flagged[*task, finding.kind]
        return 0 < now._like(finding) <= self._like(finding) and not is_too_thin

    def _like(self, finding: Analysis) -> Fraction:
        """How often this kind of finding occurs on its task. A finding with no task is like nothing."""
        task = finding.task_id or ""
        return Fraction(self._flagged[finding.agent, task, finding.kind], self._judged[finding.agent, task] or 1)
