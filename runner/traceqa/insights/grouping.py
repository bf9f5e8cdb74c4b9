"""Splitting a run by `evaluated_model`, or by a key of its traces' metadata."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from traceqa.core.errors import SetupError
from traceqa.core.provenance import Scalar
from traceqa.core.records import Analysis, StoredRun, TraceRecord
from traceqa.core.text import one_line

MODEL_KEY = "evaluated_model"
_MAX_KEYS_LISTED = 60
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DIGITS = re.compile(r"(\d+)", re.ASCII)


@dataclass(frozen=True)
class KeyGroup:
    """The part of a run whose traces have one value of a key. The value is None for those without the key."""

    value: Scalar | None
    label: str
    run: StoredRun


def values_by_key(traces: Sequence[TraceRecord]) -> dict[str, set[str]]:
    """The keys that these traces can be grouped by, and the values of each as text."""
    values: dict[str, set[str]] = defaultdict(set)
    for trace in traces:
        for key in (MODEL_KEY, *trace.metadata):
            value = _value_of(trace, key)
            if value is not None:
                values[key].add(as_text(value))
    return dict(sorted(values.items()))


def split_by(run: StoredRun, key: str) -> list[KeyGroup]:
    """Numbers come first, then texts, then the traces without the key.

    A result on a whole task is in each group that has one of the task's traces, as it is with `--where`.
    """
    traces: dict[str | None, list[TraceRecord]] = defaultdict(list)
    group_of_trace: dict[str, str | None] = {}
    groups_of_task: dict[str | None, set[str | None]] = defaultdict(set)
    for trace in run.traces:
        value = _value_of(trace, key)
        text = None if value is None else as_text(value)
        traces[text].append(trace)
        group_of_trace[trace.trace_id] = text
        groups_of_task[trace.task_id].add(text)
    texts = sorted((text for text in traces if text is not None), key=_sort_key)
    if not texts:
        raise SetupError(_why_unknown(key, list(values_by_key(run.traces))))

    analyses: dict[str | None, list[Analysis]] = defaultdict(list)
    for analysis in run.analyses:
        if analysis.trace_id is not None:
            analyses[group_of_trace.get(analysis.trace_id)].append(analysis)
            continue
        for text in groups_of_task.get(analysis.task_id, {None}):
            analyses[text].append(analysis)

    groups = []
    for text in texts:
        part = replace(run, analyses=analyses[text], traces=traces[text])
        groups.append(KeyGroup(_value_of(traces[text][0], key), text.strip() or "(empty)", part))
    if traces[None] or analyses[None]:
        groups.append(KeyGroup(None, f"(no {key})", replace(run, analyses=analyses[None], traces=traces[None])))
    return groups


def splits_epochs(run: StoredRun, groups: Sequence[KeyGroup]) -> bool:
    """Whether a group has only some of a sample's epochs, although its reducer, such as at_least_2, needs them all."""
    whole = _epochs_by_sample(run)
    return any(epochs < whole[sample] for group in groups for sample, epochs in _epochs_by_sample(group.run).items())


def _epochs_by_sample(run: StoredRun) -> Counter[str]:
    gradings = [trace.grading for trace in run.traces if trace.grading and trace.was_read]
    return Counter(grading.sample for grading in gradings if grading.sample and grading.reducer != "mean")


def with_epochs_averaged(group: KeyGroup) -> KeyGroup:
    traces = [
        replace(trace, grading=replace(trace.grading, reducer="mean")) if trace.grading else trace
        for trace in group.run.traces
    ]
    return replace(group, run=replace(group.run, traces=traces))


def pooled(groups: list[KeyGroup], most: int) -> list[KeyGroup]:
    """At most so many ranges of neighbouring numbers, each with its middle one as its value. Texts stay apart."""
    with_key = [group for group in groups if group.value is not None]
    if len(with_key) <= most or any(as_number(group.label) is None for group in with_key):
        return groups
    size = math.ceil(len(with_key) / most)
    ranges = [_joined(with_key[start : start + size]) for start in range(0, len(with_key), size)]
    return [*ranges, *groups[len(with_key) :]]


def _joined(groups: Sequence[KeyGroup]) -> KeyGroup:
    if len(groups) == 1:
        return groups[0]
    traces = [trace for group in groups for trace in group.run.traces]
    # A result on a whole task may be in several of the groups, and must count once.
    analyses = {analysis.analysis_id: analysis for group in groups for analysis in group.run.analyses}
    run = replace(groups[0].run, analyses=list(analyses.values()), traces=traces)
    return KeyGroup(groups[len(groups) // 2].value, f"{groups[0].label} to {groups[-1].label}", run)


def as_text(value: Scalar) -> str:
    """Values with the same text are one group, since formats differ in whether a step is 10, 10.0 or "10"."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return json.dumps(value)


def as_number(text: str) -> float | None:
    if _NUMBER.fullmatch(text.strip()) and math.isfinite(float(text)):
        return float(text)
    return None


def _value_of(trace: TraceRecord, key: str) -> Scalar | None:
    if key == MODEL_KEY:
        return trace.evaluated_model
    return trace.metadata.get(key)


def _sort_key(text: str) -> tuple[float, list[str | int], str]:
    """Digits within a text also count as a number, so that step-9 comes before step-10."""
    number = as_number(text)
    parts = _DIGITS.split(text.casefold())
    words_and_numbers = [int(part) if index % 2 else part for index, part in enumerate(parts)]
    return math.inf if number is None else number, words_and_numbers, text


def _why_unknown(key: str, known: list[str]) -> str:
    problem = f"No trace of this run has the key {one_line(repr(key), 100)}."
    if not known:
        return f"{problem} They have no metadata, and name no model."
    # The likeliest keys come first, so that a long list does not hide them.
    listed = list(dict.fromkeys([*get_close_matches(key, known), *known]))
    names = ", ".join(one_line(name, 100) for name in listed[:_MAX_KEYS_LISTED])
    if len(listed) > _MAX_KEYS_LISTED:
        names += f" and {len(listed) - _MAX_KEYS_LISTED:,} more"
    return f"{problem} The keys are: {names}."
