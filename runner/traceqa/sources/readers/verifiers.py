"""The episodes that verifiers and prime-rl write to traces.jsonl, and the rollouts of the older results.jsonl."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, dig, label, mapping, mappings, number, pick, sequence, without, words
from traceqa.core.trace import Actor, Trace
from traceqa.sources import rewards
from traceqa.sources.chat import Chat
from traceqa.sources.columns import apply_named_columns, identifier
from traceqa.sources.file import File
from traceqa.sources.leftovers import add_unread_turns
from traceqa.sources.problems import read_or_error_row
from traceqa.sources.reader import Reader
from traceqa.sources.readers.messages import describe, prompt_and_completion
from traceqa.sources.readers.verifiers_tree import add_tree

NAME = "verifiers"
_HELPERS: dict[str, Actor] = {"judge": "grader", "grader": "grader", "monitor": "monitor", "user": "user"}


def _is_an_episode(record: Json) -> bool:
    return isinstance(record.get("traces"), list) and "ok" in record and "task" in record


def _is_a_tree(record: Json) -> bool:
    return "rewards" in record and any("message" in node for node in mappings(record.get("nodes")))


def _read_episode(source: File) -> Iterator[Trace]:
    episode = source.first if _is_an_episode(source.first) else {"traces": [source.first]}
    records = episode["traces"] or [{}]  # An episode that failed before any agent started is still a trial.
    helpers = [record for record in records if is_helper(mapping(record))]
    if len(helpers) == len(records):
        helpers = []
    for index, record in enumerate(records):
        if record not in helpers:
            trace_id = label(dig(record, "id") or episode.get("id")) or source.name
            read = partial(_trace, trace_id, record, helpers, episode, source)
            trace = read_or_error_row(read, trace_id, NAME, f"the trace {trace_id} in {source.path}")
            trace.pieces = [source.pointer("traces", index)]
            yield trace


def is_helper(record: Json) -> bool:
    return _helper_actor(record) is not None


def _helper_actor(record: Json) -> Actor | None:
    """A judge or a simulated user has a trace of its own in the episode. With no reward, it is not being evaluated."""
    if record.get("rewards"):
        return None
    name = words(dig(record, "agent", "name")).lower()
    return next((_HELPERS[word] for word in re.findall("[a-z]+", name) if word in _HELPERS), None)


def _trace(trace_id: str, record: Json, helpers: list[Json], episode: Json, source: File) -> Trace:
    task = mapping(record.get("task") or episode.get("task"))
    data = mapping(task.get("data"))
    trace = Trace(trace_id, NAME, job_id=label(dig(episode, "run", "id")))
    trace.task_id = label(pick(data, "id", "name")) or label(pick(task, "key", "hash")) or label(data.get("idx"))
    called = (call.get("model") for call in mappings(record.get("calls")))
    trace.evaluated_model = label(dig(record, "agent", "config", "model") or next(called, None))
    trace.metadata = {
        "step": dig(episode, "run", "work", "step"),
        "work": dig(episode, "run", "work", "type"),
        "env": dig(episode, "env", "name") or dig(episode, "env", "id"),
        "group": dig(episode, "group", "id"),
        "episode": episode.get("id"),
        "agent": dig(record, "agent", "name"),
        "stop_condition": record.get("stop_condition"),
        "errors": sequence(record.get("errors")) + sequence(episode.get("errors")),
    }
    trace.evaluation = without({key: record.get(key) for key in ("rewards", "metrics", "info")} | {"task": data})
    _set_status(trace, record, episode)
    if not source.columns.reward:
        _set_reward(trace, record, source.score)
    apply_named_columns(trace, source.first, source)

    nodes = mappings(record.get("nodes"))
    # A node's other keys are arrays with an entry for each token.
    trace.raw = [{key: node.get(key) for key in ("parent", "sampled", "message")} for node in nodes]
    chat = Chat(trace, source)
    add_tree(chat, nodes)
    add_unread_turns(trace, without(record, "nodes", "task", "agent", "tools", "calls"))
    for helper in helpers:
        add_tree(chat, mappings(helper.get("nodes")), _helper_actor(helper))
    return trace


def _set_status(trace: Trace, record: Json, episode: Json) -> None:
    """Errors stay listed after a retry has succeeded, so `ok` decides."""
    if record.get("ok") is not False and episode.get("ok") is not False:
        return
    errors = mappings(record.get("errors")) if record.get("ok") is False else []
    errors = errors or mappings(episode.get("errors"))
    if errors:
        trace.status = "error"
        trace.error = f"{words(errors[-1].get('type'))}: {words(errors[-1].get('message'))}"
    elif record.get("is_timeout") or episode.get("is_timeout"):
        trace.status = "error"
        trace.error = "It ran out of time."
    elif record.get("is_completed") is False:
        trace.status = "running"
    elif record.get("ok") is not True:
        trace.status = "error"
        trace.error = "It failed, and no error was recorded."


def _set_reward(trace: Trace, record: Json, wanted: str | None) -> None:
    """The weighted sum, as verifiers computes it. --score takes one reward without its weight, or a metric."""
    listed = mapping(record.get("rewards"))
    trace.grading.is_expected = bool(listed) or trace.status != "completed"
    trace.grading.zero_if_ungraded = trace.grading.is_expected
    parts = {name: _as_weighted(part) for name, part in listed.items() if part is not None}
    if not parts:
        return
    if len(parts) < len(listed):
        unscored = ", ".join(name for name in listed if name not in parts)
        trace.gaps.append(f"These rewards were not scored, and add nothing to the sum: {unscored}.")
    if wanted and (wanted != "reward" or wanted in listed):
        scores = {name: dig(parts, name, "score") for name in listed}
        rewards.grade(trace, mapping(record.get("metrics")) | scores, wanted)
        return
    total = 0.0
    for part in parts.values():
        score = number(part.get("score"))
        weight = number(part.get("weight", 1))
        if score is None or weight is None:
            rewards.reject(trace, listed)
            return
        total += score * weight
    rewards.grade(trace, total)


def _as_weighted(part: Any) -> Json:
    return part if isinstance(part, dict) else {"score": part}


def _is_a_result(source: File) -> bool:
    return all(key in source.first for key in ("example_id", "prompt", "completion", "reward"))


def _read_result(source: File) -> Iterator[Trace]:
    row = source.first
    trace = Trace(source.name, NAME, task_id=identifier(row["example_id"]))
    trace.raw = prompt_and_completion(row["prompt"], row["completion"])
    trace.metadata = without(row, "prompt", "completion", "reward", "error", "answer", "trajectory")
    trace.evaluation = without({key: row.get(key) for key in ("reward", "metrics", "answer")})
    describe(trace, mapping(row.get("metrics")) | row, source)
    if row.get("error"):
        trace.status = "error"
        trace.error = words(pick(mapping(row["error"]), "error_chain_repr", "error") or row["error"])
    with suppress(UnreadableError):  # The walk reports a damaged file when it comes to it.
        model = File(source.path).json_of("metadata.json").get("model")
        trace.evaluated_model = trace.evaluated_model or label(model)
    Chat(trace, source).extend(trace.raw)
    yield trace


EPISODE_READER = Reader(
    NAME,
    "document",
    lambda source: _is_an_episode(source.first) or _is_a_tree(source.first),
    _read_episode,
    own_keys=("traces", "task", "nodes", "agent", "tools", "calls"),
)
RESULT_READER = Reader(NAME, "document", _is_a_result, _read_result)
