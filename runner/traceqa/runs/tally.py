"""Keeping count of a run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from traceqa.core.records import Analysis
from traceqa.core.result import Usage, add_costs
from traceqa.models.properties import properties_of


@dataclass
class Tally:
    """The counts and totals of some analyses, as summaries and progress show them."""

    outcomes: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    second_opinions: Counter[str] = field(default_factory=Counter)
    ran: int = 0
    cached: int = 0
    left_to_a_model: int = 0  # Analyses in which the rules found nothing. They count as `gave_up` too.
    is_incomplete: bool = False
    usage: Usage = field(default_factory=Usage)
    turns_without_usage: int = 0
    cost_usd: float | None = 0.0
    unenforced_limits: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, analyses: Iterable[Analysis]) -> "Tally":
        tally = cls()
        for analysis in analyses:
            tally.add(analysis)
        return tally

    def add(self, analysis: Analysis) -> None:
        self.outcomes[analysis.outcome] += 1
        if analysis.reason:
            self.reasons[analysis.reason] += 1
        if analysis.verification:
            if analysis.reason == "refuted":
                self.second_opinions["refuted"] += 1
            elif analysis.verification.verdict:
                self.second_opinions["upheld"] += 1
            else:
                self.second_opinions["undecided"] += 1
        if analysis.cached:
            self.cached += 1
        elif analysis.turns:
            self.ran += 1
        if not properties_of(analysis.model).can_clear and analysis.reason == "gave_up":
            self.left_to_a_model += 1
        if analysis.was_cut_short:
            self.is_incomplete = True
        self.usage += analysis.usage
        self.turns_without_usage += analysis.turns_without_usage
        self.unenforced_limits.update(analysis.unenforced_limits)
        self.cost_usd = add_costs(self.cost_usd, analysis.cost_usd)

    @property
    def total(self) -> int:
        return self.outcomes.total()
