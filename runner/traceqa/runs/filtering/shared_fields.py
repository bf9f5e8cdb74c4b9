"""What is kept of the fields around the traces in a document, when some of those traces are dropped.

A field may sum up or quote the dropped traces, so it is kept only if it is known not to.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Final, Literal

from traceqa.core.jsonutil import Json, dig, label, mapping, mappings, sequence, without
from traceqa.sources.readers import inspect_ai, otlp, tau2, verifiers
from traceqa.sources.turns import may_hold_a_conversation

_MAX_LABEL_LENGTH = 100


@dataclass(frozen=True)
class NewValue:
    """A value to write in place of the one that is there."""

    value: Any


WHOLE: Final = True
# For each key or index to keep: all of its value, some of it, or another value.
Selection = dict[int | str, "Literal[True] | Selection | NewValue"]


def with_shared_fields(holder: dict[Any, Any], selection: Selection, formats: Collection[str]) -> Selection:
    """The selection from an object that holds traces, with the fields that they share."""
    shared: Selection = {key: WHOLE for key, value in holder.items() if _is_a_label(value)}
    if inspect_ai.NAME in formats and "eval" in holder and "samples" in selection:
        header = inspect_header(holder, len(_selected(holder, selection, "samples")))
        shared = {key: NewValue(value) for key, value in header.items()}
    elif tau2.NAME in formats and "agent_info" in mapping(holder.get("info")):
        return shared | selection | _of_tau2(holder, selection)
    elif verifiers.NAME in formats and "ok" in holder and "traces" in selection:
        return shared | selection | _of_verifiers(holder, selection)
    elif otlp.NAME in formats:
        shared |= dict.fromkeys(("resource", "scope", "instrumentationLibrary"), WHOLE)
    return shared | selection


def _is_a_label(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= _MAX_LABEL_LENGTH and not may_hold_a_conversation(value)
    return not isinstance(value, dict | list)


def inspect_header(header: Json, samples: int) -> Json:
    """Without the list of samples, their reductions, and the metrics of them all. It still names the main score."""
    kept: Json = {key: header[key] for key in ("version", "status", "eval", "plan") if key in header}
    dataset = dig(header, "eval", "dataset")
    if isinstance(dataset, dict):
        kept["eval"] = header["eval"] | {"dataset": without(dataset, "sample_ids")}
    results = mapping(header.get("results"))
    scores = [
        {key: score[key] for key in ("name", "scorer", "reducer", "params") if key in score}
        for score in mappings(results.get("scores"))
    ]
    # Without this count, the rest of the data set would be taken for missing.
    kept["results"] = without({"total_samples": samples, "scores": scores, "headline": results.get("headline")})
    return kept


def _selected(holder: Json, selection: Selection, key: str) -> list[Any]:
    indexes = selection.get(key)
    items = sequence(holder.get(key))
    return [items[int(index)] for index in indexes] if isinstance(indexes, dict) else []


def _of_tau2(run: Json, selection: Selection) -> Selection:
    """The run lists only the kept simulations and their tasks, or the others would count as missing."""
    simulations = _selected(run, selection, "simulations")
    entries = _selected(run, selection, "simulation_index")
    task_by_id = {
        label(dig(record, "id")) or id(record): label(dig(record, "task_id")) for record in simulations + entries
    }
    trials = Counter(task_by_id.values())
    tasks = [task for task in mappings(run.get("tasks")) if label(task.get("id")) in trials]
    info = run["info"] | {"num_trials": min(trials.values(), default=1)}
    return {"info": NewValue(info), "tasks": NewValue(tasks)}


def _of_verifiers(episode: Json, selection: Selection) -> Selection:
    """A judge's trace may quote any agent's, so it is kept only if all of those are."""
    evaluated = [record for record in episode["traces"] if not verifiers.is_helper(mapping(record))]
    if evaluated and len(_selected(episode, selection, "traces")) == len(evaluated):
        return dict.fromkeys(episode, WHOLE)
    return dict.fromkeys(("task", "run", "env", "group"), WHOLE)
