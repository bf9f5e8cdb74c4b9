"""Measuring how well an agent's verdicts agree with labels."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from traceqa.core.csv_tables import column_name
from traceqa.core.errors import SetupError
from traceqa.core.records import AgentInfo, Analysis, StoredRun
from traceqa.insights.labels import Label, comparable


@dataclass
class Validation:
    """One agent's agreement with the labels. When the labels are categories, only the accuracies are filled in."""

    agent: str
    labels: int
    tp: int | None = None
    fp: int | None = None
    fn: int | None = None
    tn: int | None = None
    unjudged: int = 0
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    auc: float | None = None
    strict_recall: float | None = None  # An unjudged positive counts as a miss.
    accuracy: float | None = None
    by_class: dict[str, dict[str, float]] = field(default_factory=dict)
    disagreements: list[dict[str, Any]] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Prediction:
    """What a verdict said about one labelled trace, beside what the label says."""

    target: bool | str
    predicted: bool | str
    confidence: float


def validate(run: StoredRun, labels: Sequence[Label], field: str | None, only: Sequence[str] = ()) -> list[Validation]:
    """Compare the labels with whether each trace was flagged, or with one field of its verdict.

    Every agent that has labels is measured, unless `only` names some.
    """
    agent_names = ", ".join(agent.name for agent in run.info.agents)
    agents = [agent for agent in run.info.agents if not only or agent.name in only]
    unknown = set(only) - {agent.name for agent in agents}
    if unknown:
        raise SetupError(f"The run has no agent {min(unknown)!r}, only {agent_names}.")
    if field:
        agents = _agents_with_field(agents, field)

    known = {None, *(column_name(agent.name) for agent in run.info.agents)}
    for_other_agents = [f"{label.id} (for {label.agent})" for label in labels if label.agent not in known]
    validations = []
    for agent in agents:
        own_labels = _labels_for(agent, labels)
        if own_labels:
            validation = _validate_agent(agent, run.analyses, own_labels, field)
            validation.unmatched += for_other_agents
            validations.append(validation)
    if not any(validation.labels for validation in validations):
        examples = ", ".join(label.id for label in labels[:3])
        raise SetupError(
            f"No label ({examples}, …) matches a trace and an agent ({agent_names}) of run {run.info.run_id}."
        )
    return validations


def _agents_with_field(agents: Sequence[AgentInfo], field: str) -> list[AgentInfo]:
    with_field = [agent for agent in agents if field in agent.fields]
    if not with_field:
        fields = ", ".join(sorted({name for agent in agents for name in agent.fields}))
        raise SetupError(f"No verdict has a field {field!r}. The fields are: {fields}.")
    return with_field


def _labels_for(agent: AgentInfo, labels: Sequence[Label]) -> list[Label]:
    """A label that names this agent replaces one that is for all agents."""
    name = column_name(agent.name)
    by_id = {label.id: label for label in labels if label.agent is None}
    by_id.update({label.id: label for label in labels if label.agent == name})
    return list(by_id.values())


def _validate_agent(
    agent: AgentInfo, analyses: Sequence[Analysis], labels: Sequence[Label], field: str | None
) -> Validation:
    by_id = {analysis.trace_id or analysis.task_id: analysis for analysis in analyses if analysis.agent == agent.name}
    matched = [label for label in labels if label.id in by_id]
    unmatched = [label.id for label in labels if label.id not in by_id]
    validation = Validation(agent.name, labels=len(matched), unmatched=unmatched)
    is_binary = not field or agent.fields[field].get("type") == "boolean"

    predictions = []
    for label in matched:
        analysis = by_id[label.id]
        target = label.truth if is_binary else label.target
        if not analysis.verdict:
            validation.unjudged += 1
            continue
        value = analysis.verdict.get(field) if field else analysis.outcome == "flagged"
        predicted = bool(value) if is_binary else comparable(value)
        predictions.append(Prediction(target, predicted, analysis.verdict["confidence"]))
        if predicted != target:
            validation.disagreements.append(
                {"id": label.id, "target": target, "verdict": predicted, "analysis_id": analysis.analysis_id}
            )

    validation.accuracy = _share(len(predictions) - len(validation.disagreements), len(predictions))
    if is_binary:
        add_binary_metrics(validation, predictions, positives=sum(label.truth for label in matched))
    else:
        validation.by_class = _accuracy_by_class(predictions)
    return validation


def add_binary_metrics(validation: Validation, predictions: Sequence[Prediction], positives: int) -> None:
    """`positives` is the number of true labels, including those of unjudged traces."""
    confusion = Counter((prediction.target, prediction.predicted) for prediction in predictions)
    validation.tp = confusion[True, True]
    validation.fp = confusion[False, True]
    validation.fn = confusion[True, False]
    validation.tn = confusion[False, False]
    validation.precision = _share(validation.tp, validation.tp + validation.fp)
    validation.recall = _share(validation.tp, validation.tp + validation.fn)
    validation.f1 = _share(2 * validation.tp, 2 * validation.tp + validation.fp + validation.fn)
    validation.strict_recall = _share(validation.tp, positives)
    validation.auc = _area_under_curve(predictions)


def _area_under_curve(predictions: Sequence[Prediction]) -> float | None:
    """The share of pairs of a positive and a negative in which the positive ranks higher. A tie counts as half."""
    positives = [_probability_of_true(prediction) for prediction in predictions if prediction.target]
    negatives = sorted(_probability_of_true(prediction) for prediction in predictions if not prediction.target)
    wins = 0.0
    for probability in positives:
        lower = bisect_left(negatives, probability)
        tied = bisect_right(negatives, probability) - lower
        wins += lower + tied / 2
    return _share(wins, len(positives) * len(negatives))


def _probability_of_true(prediction: Prediction) -> float:
    probability = prediction.confidence if prediction.predicted else 1 - prediction.confidence
    return round(probability, 9)  # Floating-point error must not break a tie.


def _accuracy_by_class(predictions: Sequence[Prediction]) -> dict[str, dict[str, float]]:
    totals = Counter(str(prediction.target) for prediction in predictions)
    right = Counter(str(prediction.target) for prediction in predictions if prediction.predicted == prediction.target)
    return {
        name: {"right": right[name], "total": total, "accuracy": right[name] / total}
        for name, total in sorted(totals.items())
    }


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None
