"""Each version of an agent, measured against the review labels and against its other versions."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from traceqa.core.history import AgentHistory, ContentLabel, PastResult, Place
from traceqa.core.result import JUDGED
from traceqa.insights.intervals import wilson
from traceqa.insights.validation import Prediction, Validation, add_binary_metrics


class VersionAndModel(NamedTuple):
    """A judge: one version of an agent with one model. No figure covers more than one."""

    agent_version: str | None
    model: str


@dataclass
class VersionValidation(Validation):
    """One judge's agreement with the review labels. A trace that several runs hold counts once."""

    agent_version: str | None = None  # None for the verdicts of the first release, which may be of several versions.
    model: str = ""
    verdicts: int = 0  # The traces that it judged, whether or not they are labelled.
    precision_interval: tuple[float, float] | None = None
    recall_interval: tuple[float, float] | None = None
    not_judged: list[dict[str, Any]] = field(default_factory=list)
    labelled_both_ways: list[str] = field(default_factory=list)
    differences: list[dict[str, Any]] = field(default_factory=list)  # Where another judge's verdict is the opposite.
    definition: dict[str, Any] | None = None

    @property
    def judge(self) -> VersionAndModel:
        return VersionAndModel(self.agent_version, self.model)


def validate_versions(history: AgentHistory) -> list[VersionValidation]:
    """One row for each judge that has a result, the oldest version first."""
    definitions = {version.version: version.definition for version in history.versions}
    results = _latest_results(history)
    verdicts = {}
    for judge, own_results in results.items():
        # A version without a flag answers a question, and so says nothing about what should be flagged.
        can_flag = judge.agent_version not in definitions or "flag" in definitions[judge.agent_version]
        judged = {content: result for content, result in own_results.items() if result.outcome in JUDGED}
        verdicts[judge] = judged if can_flag else {}

    places = _places(history)
    labels = {label.content: label.should_flag for label in history.labels}
    both_ways = [places[content].id for content in _labelled_both_ways(history.labels)]
    order: list[str | None] = [None, *definitions]
    rows = []
    for judge in sorted(results, key=lambda judge: _rank(judge, order)):
        row = VersionValidation(
            agent=history.agent,
            labels=len(labels),
            agent_version=judge.agent_version,
            model=judge.model,
            verdicts=sum(result.outcome in JUDGED for result in results[judge].values()),
            labelled_both_ways=both_ways,
            differences=_differences(judge, verdicts, labels, places),
            definition=definitions.get(judge.agent_version or ""),
        )
        _measure(row, results[judge], verdicts[judge], labels, places)
        rows.append(row)
    return rows


def share_in_words(hits: int, total: int) -> str:
    """As in `0.750 (3 of 4; 0.301 to 0.954)`."""
    if not total:
        return "-"
    low, high = wilson(hits, total)
    return f"{hits / total:.3f} ({hits:,} of {total:,}; {low:.3f} to {high:.3f})"


def _rank(judge: VersionAndModel, order: list[str | None]) -> int:
    return order.index(judge.agent_version) if judge.agent_version in order else len(order)


def _latest_results(history: AgentHistory) -> dict[VersionAndModel, dict[str, PastResult]]:
    """Each judge's latest result on each content. An attempt that failed does not replace a verdict."""
    latest: dict[VersionAndModel, dict[str, PastResult]] = defaultdict(dict)
    for result in history.results:
        own_results = latest[VersionAndModel(result.agent_version, result.model)]
        earlier = own_results.get(result.content)
        has_decided = result.outcome in JUDGED or result.reason in ("unproven", "refuted")
        if has_decided or not earlier or earlier.outcome not in JUDGED:
            own_results[result.content] = result
    return latest


def _places(history: AgentHistory) -> dict[str, Place]:
    """Where each content can be opened, in the run in which it was labelled if that still holds it."""
    places: dict[str, Place] = {}
    seen: list[PastResult | ContentLabel] = [*history.results, *history.labels]
    for item in seen:
        if item.place.run_id or item.content not in places:
            places[item.content] = item.place
    return places


def _labelled_both_ways(labels: list[ContentLabel]) -> list[str]:
    to_flag = {label.content for label in labels if label.should_flag}
    return list(dict.fromkeys(label.content for label in labels if not label.should_flag and label.content in to_flag))


def _measure(
    row: VersionValidation,
    results: Mapping[str, PastResult],
    verdicts: Mapping[str, PastResult],
    labels: Mapping[str, bool],
    places: Mapping[str, Place],
) -> None:
    predictions = []
    for content, target in labels.items():
        labelled = {**_subject(places[content]), "target": target}
        verdict = verdicts.get(content)
        if not verdict:
            row.not_judged.append(labelled | {"reason": _why_not_judged(results.get(content))})
            continue
        is_flagged = verdict.outcome == "flagged"
        predictions.append(Prediction(target, is_flagged, verdict.confidence or 0.0))
        if is_flagged != target:
            row.disagreements.append(labelled | {"verdict": is_flagged, "analysis_id": verdict.analysis_id})

    row.unjudged = len(row.not_judged)
    if predictions:
        row.accuracy = 1 - len(row.disagreements) / len(predictions)
    add_binary_metrics(row, predictions, positives=sum(labels.values()))
    hits = row.tp or 0
    if row.precision is not None:
        row.precision_interval = wilson(hits, hits + (row.fp or 0))
    if row.recall is not None:
        row.recall_interval = wilson(hits, hits + (row.fn or 0))


def _why_not_judged(result: PastResult | None) -> str:
    if not result:
        return "not_run"
    return result.reason or "no_flag"


def _differences(
    judge: VersionAndModel,
    verdicts: Mapping[VersionAndModel, Mapping[str, PastResult]],
    labels: Mapping[str, bool],
    places: Mapping[str, Place],
) -> list[dict[str, Any]]:
    differences = []
    for other, other_verdicts in verdicts.items():
        for content, verdict in verdicts[judge].items():
            other_verdict = other_verdicts.get(content)
            is_flagged = verdict.outcome == "flagged"
            if other_verdict and is_flagged != (other_verdict.outcome == "flagged"):
                difference = {
                    **_subject(places[content]),
                    "target": labels.get(content),
                    "verdict": is_flagged,
                    "analysis_id": verdict.analysis_id,
                    "other_version": other.agent_version,
                    "other_model": other.model,
                    "other_analysis_id": other_verdict.analysis_id,
                }
                differences.append(difference)
    # Verdicts come in the order in which they ended, which changes from run to run.
    return sorted(differences, key=lambda difference: difference["id"])


def _subject(place: Place) -> dict[str, Any]:
    return {"id": place.id, "run_id": place.run_id, "trace_id": place.trace_id, "task_id": place.task_id}
