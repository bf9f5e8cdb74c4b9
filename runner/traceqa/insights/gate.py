"""The gate, which judges a stored run by a policy. Whatever it cannot vouch for is `incomplete`, never a pass."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from traceqa.core.errors import SetupError
from traceqa.core.records import AgentInfo, Analysis, RunInfo, StoredRun
from traceqa.core.result import JUDGED
from traceqa.core.review import Review
from traceqa.core.settings import Settings
from traceqa.insights.baseline import Baseline, BaselineResult, apply_baseline
from traceqa.insights.checks import (
    Check,
    GateStatus,
    check_completeness,
    check_coverage,
    check_judge,
    check_scale,
    check_score,
    percent,
)
from traceqa.insights.finding_limits import check_findings, refuse_impossible_conditions
from traceqa.insights.honoured_reviews import with_reviews_honoured
from traceqa.insights.intervals import wilson
from traceqa.insights.labels import Label, read_labels
from traceqa.insights.policy import Judge, Policy, Waiver, load_policy, load_waivers
from traceqa.insights.reviews import as_reviewed
from traceqa.insights.score import Score, corrected_score
from traceqa.insights.waivers import apply_waivers
from traceqa.models.properties import properties_of

_WORST_FIRST: tuple[GateStatus, ...] = ("failed", "incomplete", "passed")
_EXIT_CODES: dict[GateStatus, int] = {"failed": 1, "incomplete": 3, "passed": 0}


@dataclass(frozen=True)
class AgentRate:
    """How often one agent flagged a trace, of those that it judged."""

    agent: str
    outcomes: Counter[str]
    is_by_rules: bool = False

    @property
    def judged(self) -> int:
        return sum(self.outcomes[outcome] for outcome in JUDGED)

    @property
    def rate(self) -> float | None:
        return self.outcomes["flagged"] / self.judged if self.judged else None

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.outcomes["flagged"], self.judged)

    def __str__(self) -> str:
        if self.rate is None:
            return "-"
        if self.is_by_rules:
            # The rules never clear a trace, so their share of the judged traces would say nothing.
            examined = self.judged + self.outcomes["inconclusive"]
            return f"rules flag {percent(self.outcomes['flagged'] / examined)}"
        low, high = self.interval
        return f"{percent(self.rate)} ({percent(low)} to {percent(high)})"


@dataclass(frozen=True)
class GateResult:
    """What the gate decided about a run, and the checks behind that, the worst first."""

    run: RunInfo
    checks: list[Check]
    score: Score | None  # It is corrected by the reviews, whether or not the checks are.
    stale_waivers: list[str]
    analyses: Sequence[Analysis] = field(repr=False)  # As the analysts left them, whatever the reviews say.
    excused: dict[str, str] = field(repr=False)  # The reason, by the id of each excused analysis.
    baseline: BaselineResult | None = None
    waived_by_glob: dict[str, int] = field(default_factory=dict, repr=False)  # How many findings each glob covers.
    reviews: Mapping[str, Review] = field(default_factory=dict, repr=False)  # By the id of each analysis.
    honour_reviews: bool = False  # Whether the reviews had a part in the checks.

    @property
    def status(self) -> GateStatus:
        return min((check.status for check in self.checks), key=_WORST_FIRST.index, default="passed")

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    @cached_property
    def rates(self) -> list[AgentRate]:
        outcomes: dict[str, Counter[str]] = {agent.name: Counter() for agent in self.run.agents}
        for analysis in self.analyses:
            outcomes[analysis.agent][analysis.outcome] += 1
        return [
            AgentRate(agent.name, outcomes[agent.name], is_by_rules=not properties_of(agent.model).can_clear)
            for agent in self.run.agents
        ]

    @cached_property
    def reviewed(self) -> list[tuple[Analysis, Review]]:
        """Each finding that was overruled and each miss that was marked, with its review."""
        if not self.reviews:
            return []
        changed = [analysis for analysis in self.analyses if analysis.analysis_id in self.reviews]
        return [(analysis, self.reviews[analysis.analysis_id]) for analysis in changed]

    def record(self) -> dict[str, Any]:
        """What `traceqa gate --json` prints."""
        return {
            "status": self.status,
            "passed": self.passed,
            "exit_code": self.exit_code,
            "run": self.run.model_dump(mode="json", exclude={"agents"}),
            "checks": [
                {
                    "name": check.name,
                    "status": check.status,
                    "detail": check.detail,
                    "traces": [analysis.about for analysis in check.analyses],
                }
                for check in self.checks
            ],
            "agents": [
                {"agent": rate.agent, "outcomes": rate.outcomes, "rate": rate.rate, "interval": rate.interval}
                for rate in self.rates
            ],
            "score": asdict(self.score) if self.score else None,
            "excused": self.excused,
            "stale_waivers": self.stale_waivers,
            "waived_by_glob": self.waived_by_glob,
            "baseline": asdict(self.baseline) if self.baseline else None,
            "honour_reviews": self.honour_reviews,
            "reviews": [
                {
                    "analysis_id": analysis.analysis_id,
                    "agent": analysis.agent,
                    "trace_id": analysis.trace_id,
                    "task_id": analysis.task_id,
                    "decision": review.decision,
                    "kind": review.kind,
                    "reason": review.reason,
                }
                for analysis, review in self.reviewed
            ],
        }


@dataclass(frozen=True)
class Gate:
    """A policy with the waivers, baseline and labels that go with it, ready to be applied to a run."""

    policy: Policy = field(default_factory=Policy)
    waivers: Sequence[Waiver] = ()
    baseline: Baseline | None = None
    labels: dict[Path, list[Label]] = field(default_factory=dict)
    coverage_floor: float = 0.0  # The setting, which holds for an overruled finding as for a clean verdict.

    @classmethod
    def load(cls, settings: Settings, policy: Path | None = None, *, waivers: Path | None = None) -> Self:
        """Read every file now, so that a mistake in one shows before a run has spent anything."""
        loaded = load_policy(policy, settings)
        waivers = waivers or loaded.waivers
        return cls(
            policy=loaded,
            labels={judge.labels: read_labels(judge.labels) for judge in loaded.judge},
            waivers=load_waivers(waivers) if waivers else (),
            coverage_floor=settings.coverage_floor,
        )

    def check_against(self, agents: Sequence[AgentInfo]) -> None:
        """Raise a `SetupError` if the policy asks for something that these agents' verdicts cannot hold."""
        for agent in agents:
            for rule in self.policy.rule:
                if rule.agent == agent.name:
                    refuse_impossible_conditions(rule, agent)
            for judge in self.policy.judge:
                if judge.agent == agent.name:
                    _require_boolean_field(judge, agent)

    def as_checked(self, run: StoredRun) -> StoredRun:
        """The run with its reviews applied if the policy honours them, and otherwise without any."""
        if self.policy.honour_reviews:
            return with_reviews_honoured(run, self.coverage_floor)
        return replace(run, reviews={})

    def apply(self, run: StoredRun) -> GateResult:
        self.check_against(run.info.agents)
        result = self._result(run)
        if not self.policy.honour_reviews or not run.standing_misses:
            return result
        # What a person found is no milder for the analyst's having since failed, or found something less.
        with_misses = self._result(replace(run, reviews={**run.reviews, **run.standing_misses}))
        # A policy may allow such a finding, and that must not pass what the analyst left unjudged.
        incomplete = [check for check in result.checks if check.status == "incomplete"]
        names = {check.name for check in incomplete}
        others = [check for check in with_misses.checks if check.status == "failed" or check.name not in names]
        return replace(with_misses, checks=_worst_first([*incomplete, *others]))

    def _result(self, run: StoredRun) -> GateResult:
        checked = self.as_checked(run)
        misses = {analysis_id for analysis_id, review in checked.reviews.items() if review.decision == "missed"}

        # Where several excuses hold, the last of these is the reason that is given.
        excused = self._refuted(run, leave_out=misses)
        waived = apply_waivers(self.waivers, checked)
        baseline = None
        if self.baseline:
            reasons, baseline = apply_baseline(
                self.baseline, checked, self.policy, leave_out={*misses, *waived.reasons}
            )
            excused |= reasons
        excused |= waived.reasons

        score = corrected_score(as_reviewed(run), self.policy.allow_refuted)
        checks = self._checks(run, checked, excused, misses, score)
        return GateResult(
            run=run.info,
            checks=_worst_first(checks),
            score=score,
            stale_waivers=waived.stale,
            analyses=run.analyses,
            excused=excused | _overruled(checked.reviews),
            baseline=baseline,
            waived_by_glob=dict(waived.by_glob.most_common()),
            reviews=run.reviews,
            honour_reviews=self.policy.honour_reviews,
        )

    def _refuted(self, run: StoredRun, leave_out: Container[str]) -> dict[str, str]:
        if not self.policy.allow_refuted:
            return {}
        refuted = [analysis.analysis_id for analysis in run.analyses if analysis.reason == "refuted"]
        return {analysis_id: "Refuted by a second opinion." for analysis_id in refuted if analysis_id not in leave_out}

    def _checks(
        self, run: StoredRun, checked: StoredRun, excused: Container[str], misses: Container[str], shown: Score | None
    ) -> Iterator[Check]:
        """`run` is as the analysts left it. `checked` has the reviews too, if the policy honours them."""
        yield from check_findings(checked, self.policy.rule, excused, misses)
        yield from check_completeness(checked, excused, self.policy.max_unjudged)
        if self.policy.min_coverage is not None:
            yield check_coverage(run, checked, self.policy.min_coverage)
        if self.policy.min_score is not None:
            yield check_score(corrected_score(checked, self.policy.allow_refuted), self.policy.min_score, shown)
        # A judge is measured on its own verdicts, not on people's corrections of them.
        for judge in self.policy.judge:
            yield check_judge(run, judge, self.labels[judge.labels])
        yield from check_scale(run)


def _worst_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _WORST_FIRST.index(check.status))


def _overruled(reviews: Mapping[str, Review]) -> dict[str, str]:
    return {
        analysis_id: f"Overruled: {review.reason}"
        for analysis_id, review in reviews.items()
        if review.decision == "overruled"
    }


def _require_boolean_field(judge: Judge, agent: AgentInfo) -> None:
    if judge.field and agent.fields.get(judge.field, {}).get("type") != "boolean":
        raise SetupError(f"A judge's field must be true or false, and {judge.field!r} of {agent.name} is not.")
