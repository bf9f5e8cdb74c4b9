"""The gate, which judges a stored run by a policy. Whatever it cannot vouch for is `incomplete`, never a pass."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from traceqa.core.errors import SetupError
from traceqa.core.records import AgentInfo, Analysis, RunInfo, StoredRun
from traceqa.core.result import JUDGED
from traceqa.core.review import Review
from traceqa.core.settings import Settings
from traceqa.core.text import count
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
_REFUTED = "Refuted by a second opinion."
_COUNTS_STANDING_MISSES = "This figure also counts the misses marked on traces that are now unjudged or flagged."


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
            return with_reviews_honoured(run, self._floor_for(run))
        return replace(run, reviews={})

    def apply(self, run: StoredRun) -> GateResult:
        self.check_against(run.info.agents)
        checked = self.as_checked(run)
        # What a person found is no milder for the analyst's having since failed, or found something less.
        # Such a miss is counted on top of the result, which stays as it is, so that it can never improve the gate.
        standing = run.standing_misses if self.policy.honour_reviews else {}
        with_standing = as_reviewed(replace(checked, reviews=standing))
        waived = apply_waivers(self.waivers, checked)
        misses = {key for key, review in checked.reviews.items() if review.decision == "missed"} - waived.reasons.keys()
        if standing:
            waived_as_misses = apply_waivers(self.waivers, with_standing)
            misses |= standing.keys() - waived_as_misses.reasons.keys()
            waived.take_account_of(waived_as_misses)

        # Where several excuses hold, the last of these is the reason that is given.
        refuted = self._refuted(run)
        floor = self._floor_for(run)
        dismissed = {analysis.analysis_id: _REFUTED for analysis in refuted if _saw_enough(analysis, floor)}
        excused = dict(dismissed)
        baseline = None
        if self.baseline:
            reasons, baseline = apply_baseline(
                self.baseline, checked, self.policy, leave_out={*misses, *waived.reasons}
            )
            excused |= reasons
        excused |= waived.reasons

        score = corrected_score(run, dismissed)
        checks = [
            *check_findings(checked, self.policy.rule, excused, misses),
            *check_completeness(checked, excused, self.policy.max_unjudged),
            *_check_refuted(refuted, excused, floor),
            *self._other_checks(run, checked, with_standing if standing else None, dismissed, score),
        ]
        return GateResult(
            run=run.info,
            checks=sorted(checks, key=_rank),
            score=score,
            stale_waivers=waived.stale,
            analyses=run.analyses,
            excused={key: reason for key, reason in excused.items() if key not in misses} | _overruled(checked.reviews),
            baseline=baseline,
            waived_by_glob=dict(waived.by_glob.most_common()),
            reviews={**run.reviews, **standing},
            honour_reviews=self.policy.honour_reviews,
        )

    def _refuted(self, run: StoredRun) -> list[Analysis]:
        """The refuted findings, if the policy allows them."""
        if not self.policy.allow_refuted:
            return []
        return [analysis for analysis in run.analyses if analysis.reason == "refuted"]

    def _floor_for(self, run: StoredRun) -> float:
        """The run may have been made with a higher setting than the gate's, as in another step of a CI job."""
        return max(self.coverage_floor, run.info.coverage_floor or 0.0)

    def _other_checks(
        self,
        run: StoredRun,
        checked: StoredRun,
        with_standing: StoredRun | None,
        dismissed: Container[str],
        shown: Score | None,
    ) -> Iterator[Check]:
        """`run` is as the analysts left it. `checked` has the reviews too, if the policy honours them."""
        if self.policy.min_coverage is not None:
            yield check_coverage(run, checked, self.policy.min_coverage, dismissed)
        if self.policy.min_score is not None:
            check = check_score(_score_as_it_is(checked, dismissed), self.policy.min_score, shown)
            if with_standing:
                other = check_score(_score_as_it_is(with_standing, dismissed), self.policy.min_score, shown=None)
                check = min(check, replace(other, detail=f"{other.detail} {_COUNTS_STANDING_MISSES}"), key=_rank)
            yield check
        # A judge is measured on its own verdicts, not on people's corrections of them.
        for judge in self.policy.judge:
            yield check_judge(run, judge, self.labels[judge.labels])
        yield from check_scale(run)


def _saw_enough(analysis: Analysis, floor: float) -> bool:
    """Refuting one finding does not vouch for what the analyst never read."""
    return analysis.coverage is None or analysis.coverage >= floor


def _check_refuted(refuted: Sequence[Analysis], excused: Container[str], floor: float) -> Iterator[Check]:
    """Says why `allow_refuted` did not excuse some refuted findings."""
    left = [analysis for analysis in refuted if analysis.analysis_id not in excused]
    if left:
        findings = count(len(left), "refuted finding")
        share = percent(floor)
        detail = f"allow_refuted does not clear {findings}, whose analyst saw under {share} of the agent's actions."
        yield Check("allow_refuted", "incomplete", detail)


def _score_as_it_is(decided: StoredRun, dismissed: Container[str]) -> Score | None:
    """The score of a run whose results already follow the reviews that count."""
    return corrected_score(replace(decided, reviews={}), dismissed)


def _rank(check: Check) -> int:
    return _WORST_FIRST.index(check.status)


def _overruled(reviews: Mapping[str, Review]) -> dict[str, str]:
    return {
        analysis_id: f"Overruled: {review.reason}"
        for analysis_id, review in reviews.items()
        if review.decision == "overruled"
    }


def _require_boolean_field(judge: Judge, agent: AgentInfo) -> None:
    if judge.field and agent.fields.get(judge.field, {}).get("type") != "boolean":
        raise SetupError(f"A judge's field must be true or false, and {judge.field!r} of {agent.name} is not.")
