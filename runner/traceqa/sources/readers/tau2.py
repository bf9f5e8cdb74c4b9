"""tau2-bench: a run in one JSON file, or in results.json with a file for each simulation beside it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from traceqa.core.errors import UnreadableError
from traceqa.core.jsonutil import Json, dig, label, mapping, mappings, sequence, without, words
from traceqa.core.trace import Trace
from traceqa.sources import rewards
from traceqa.sources.chat import Chat
from traceqa.sources.file import File
from traceqa.sources.leftovers import add_unread_turns
from traceqa.sources.missing import missing, trial_count
from traceqa.sources.problems import read_or_error_row
from traceqa.sources.reader import Reader
from traceqa.sources.repeats import without_repeats

NAME = "tau2"
_RUN_KEYS = ("info", "tasks", "simulations", "simulation_index")
_FAILURES = {
    *("agent_error", "user_error", "infrastructure_error", "unexpected_error"),
    *("too_many_errors", "timeout", "context_window_exceeded"),
}


def _is_a_run(record: Json) -> bool:
    has_simulations = any(isinstance(record.get(key), list) for key in ("simulations", "simulation_index"))
    return has_simulations and "agent_info" in mapping(record.get("info"))


def _is_a_simulation(record: Json) -> bool:
    has_its_keys = all(key in record for key in ("task_id", "termination_reason", "reward_info"))
    return has_its_keys and ("messages" in record or "ticks" in record)


def _has_a_folder_of_simulations(source: File) -> bool:
    if source.path.name != "results.json" or not (source.folder / "simulations").is_dir():
        return False
    return "agent_info" in mapping(source.first.get("info")) and len(list(islice(source.records(), 2))) == 1


class _Tau2Run:
    """What the simulations of one run share. A simulation that is read by itself has an empty one."""

    def __init__(self, record: Json, source: File) -> None:
        self._record = record
        self._source = source
        self._info = mapping(record.get("info"))
        self._tasks = {label(task.get("id")): task for task in mappings(record.get("tasks"))}
        self._index = {words(entry.get("id")): entry for entry in mappings(record.get("simulation_index"))}
        entries = enumerate(sequence(record.get("simulation_index")))
        self._index_positions = {words(dig(entry, "id")): position for position, entry in entries}

    def traces(self, paths: list[Path]) -> Iterator[Trace]:
        """The simulations within the run's file, those in these files, and those that it lists but lacks."""
        absent = dict(self._index)
        trials: Counter[str | None] = Counter()
        for trace in self._present(paths):
            listed = absent.pop(trace.id, {})
            trace.task_id = trace.task_id or label(listed.get("task_id"))
            trace.grading.is_expected = True
            trials[trace.task_id] += 1
            yield trace
        for trace_id, entry in absent.items():
            trace = missing(trace_id, NAME, self._source.path, label(entry.get("task_id")))
            if not self._source.score:
                rewards.grade(trace, entry.get("reward"))
            trials[trace.task_id] += 1
            yield trace
        planned = trial_count(self._info.get("num_trials") or 1)
        trial_count(planned * len(self._tasks))
        for task_id in self._tasks:
            for trial in range(trials[task_id] + 1, planned + 1):
                name = f"{self._source.name}/{task_id}/trial-{trial}-of-{planned}"
                yield missing(name, NAME, self._source.path, task_id)

    def _present(self, paths: list[Path]) -> Iterator[Trace]:
        source = self._source
        inline_ids = set()
        simulations = sequence(self._record.get("simulations"))
        indexes = {id(simulation): index for index, simulation in enumerate(simulations)}
        for position, simulation in enumerate(without_repeats(simulations, "id"), 1):
            name = label(dig(simulation, "id")) or f"{source.name}/{position}"
            inline_ids.add(name)
            where = f"{source.path}, simulation {position}"
            trace = read_or_error_row(partial(self.trace, simulation, name), name, NAME, where)
            trace.task_id = trace.task_id or label(dig(simulation, "task_id"))  # Or its trial would be missing too.
            trace.pieces = [source.pointer("simulations", indexes[id(simulation)])]
            yield trace
        for path in paths:
            if path.stem in inline_ids:
                continue
            shown_path = source.path.parent / "simulations" / path.name
            trace = read_or_error_row(partial(self._trace_in, path), path.stem, NAME, shown_path)
            trace.source = str(shown_path)
            # Its own file is among those that it used.
            listed = self._index_positions.get(trace.id)
            trace.pieces = [source.pointer("info") if listed is None else source.pointer("simulation_index", listed)]
            yield trace

    def _trace_in(self, path: Path) -> Trace:
        return self.trace(self._source.json_of(path), path.stem)

    def trace(self, simulation: Json, name: str) -> Trace:
        if not isinstance(simulation, dict) or "task_id" not in simulation:
            raise UnreadableError("it is not a simulation of tau2-bench")
        trace = Trace(label(simulation.get("id")) or name, NAME, label(simulation["task_id"]), raw=simulation)
        trace.evaluated_model = label(dig(self._info, "agent_info", "llm"))
        trace.metadata = without(simulation, "id", "task_id", "messages", "ticks", "reward_info", "policy")
        trace.metadata["domain"] = dig(self._info, "environment_info", "domain_name")
        trace.metadata["user_model"] = dig(self._info, "user_info", "llm")
        self._set_outcome(trace, simulation)

        chat = Chat(trace, self._source)
        policy = simulation.get("policy") or dig(self._info, "environment_info", "policy")
        if policy:
            chat.step("system", words(policy))
        for message in sequence(simulation.get("messages")):
            _add_message(chat, message)
        if not simulation.get("messages"):
            for tick in mappings(simulation.get("ticks")):
                _add_tick(chat, tick)
            add_unread_turns(trace, simulation.get("ticks"))
        add_unread_turns(trace, without(simulation, "messages", "ticks"))
        # The agent greets the user first, so the request comes after its first step.
        trace.prompt = next((step.text for step in trace.steps if step.role == "user"), "")
        return trace

    def _set_outcome(self, trace: Trace, simulation: Json) -> None:
        ending = words(simulation.get("termination_reason"))
        if ending in _FAILURES:
            trace.status = "error"
            trace.error = f"The simulation ended with {ending}."
        grade = mapping(simulation.get("reward_info"))
        trace.evaluation = without(grade | {"task": self._tasks.get(trace.task_id)})
        trace.grading.is_expected = True
        # tau2-bench leaves a failure of its own infrastructure out of the mean reward.
        if grade and ending != "infrastructure_error":
            scores = mapping(grade.get("reward_breakdown")) | {"reward": grade.get("reward")}
            rewards.grade(trace, scores, self._source.score)


def _add_message(chat: Chat, message: Json) -> None:
    if not isinstance(message, dict):
        chat.add(message)
    elif message.get("tool_messages"):
        for result in message["tool_messages"]:
            _add_message(chat, result)
    elif message.get("role") == "tool":
        chat.actor = "user" if message.get("requestor") == "user" else None
        chat.result(message.get("content"), message.get("id"), is_error=message.get("error"))
    elif message.get("role") == "user" and message.get("tool_calls"):
        chat.actor = "user"
        chat.add(message | {"role": "assistant"})
    else:
        chat.add(message)
    chat.actor = None


def _add_tick(chat: Chat, tick: Json) -> None:
    """A voice simulation records what each side said and did in each fraction of a second."""
    for side, role in (("user", "user"), ("agent", "assistant")):
        chunk = mapping(tick.get(f"{side}_chunk"))
        calls = tick.get(f"{side}_tool_calls") or chunk.get("tool_calls")
        if chunk.get("content") or calls:
            _add_message(chat, {"role": role, "content": chunk.get("content"), "tool_calls": calls})
        for result in mappings(tick.get(f"{side}_tool_results")):
            _add_message(chat, result | {"role": "tool", "requestor": role})


def _read_with_folder(source: File) -> Iterator[Trace]:
    return _Tau2Run(source.first, source).traces(source.glob("*.json", under="simulations"))


def _read_document(source: File) -> Iterator[Trace]:
    if _is_a_run(source.first):
        yield from _Tau2Run(source.first, source).traces([])
    else:
        yield _Tau2Run({}, source).trace(source.first, source.name)


FILE_READER = Reader(NAME, "file", _has_a_folder_of_simulations, _read_with_folder)
DOCUMENT_READER = Reader(
    NAME,
    "document",
    lambda source: _is_a_run(source.first) or _is_a_simulation(source.first),
    _read_document,
    own_keys=(*_RUN_KEYS, "messages", "ticks"),
)
