"""The trials that a table of results lists, but that no trace stands for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from traceqa.core.text import count, one_line
from traceqa.core.trace import Trace
from traceqa.sources.missing import missing
from traceqa.sources.problems import unreadable
from traceqa.sources.trial_lists import TrialList

_ADVICE = "If it does not list this run's trials, leave it out with --exclude."
_MOST_NAMED = 5
_TOTALS = {"total", "totals", "grand total", "mean", "average", "overall"}

_ListedIn = tuple[Path, TrialList]


def absent_trials(
    lists: Mapping[Path, list[TrialList]], traces_with_id: Counter[str], traces_with_task: Counter[str]
) -> Iterator[Trace]:
    # One harness's id is another's task, as in SWE-bench.
    traces_with_name = traces_with_id | traces_with_task
    tables: list[_ListedIn] = []
    for path, in_file in lists.items():
        # Beside a list that names a trace, one that names none holds a run's totals or a trial's checks.
        of_this_run = [trials for trials in in_file if _names_a_trace(trials, traces_with_name)]
        tables += [(path, trials) for trials in of_this_run or in_file]
    yield from _of_rows_with_both_names(tables, traces_with_id)

    # Files with the same suffix and columns are parts of one list. A crashed trial's file may have other columns.
    by_layout: dict[tuple[str | int, ...], list[_ListedIn]] = defaultdict(list)
    known_files = set()
    for path, trials in tables:
        by_layout[path.suffix.lower(), trials.depth, *trials.columns].append((path, trials))
        if _names_a_trace(trials, traces_with_name):
            known_files.add((path.name, trials.depth))
    for parts in by_layout.values():
        if any((path.name, trials.depth) in known_files for path, trials in parts):
            yield from _of_rows_with_one_name(parts, traces_with_name)


def _names_a_trace(trials: TrialList, traces_with_name: Counter[str]) -> bool:
    return not traces_with_name.keys().isdisjoint(trials.names)


def _of_rows_with_both_names(tables: list[_ListedIn], traces_with_id: Counter[str]) -> Iterator[Trace]:
    """A row for each absent trial. A list that matches no trace at all gets only one."""
    accounted_for = traces_with_id.copy()
    for path, trials in tables:
        if trials.rewards and traces_with_id.keys().isdisjoint(trials.rewards):
            listed = count(sum(map(len, trials.rewards.values())), "graded trial")
            yield _unmatched_list(path, f"it lists {listed}, but no trace has such an id")
            continue
        for trial_id, rewards in trials.rewards.items():
            for task_id, reward in list(rewards.items())[accounted_for[trial_id] :]:
                accounted_for[trial_id] += 1
                row = replace(missing(trial_id, "unknown", path), source=str(path))
                # Where several tasks use the id and some have their trace, which of them lacks one is not known.
                yield row if traces_with_id[trial_id] else replace(row, task_id=task_id, reward=reward)


def _of_rows_with_one_name(parts: list[_ListedIn], traces_with_name: Counter[str]) -> Iterator[Trace]:
    """Such rows may be metrics, so their grades stay out of the score."""
    rows_so_far: Counter[str] = Counter()
    for path, trials in parts:
        rows_so_far.update(trials.tasks_without_id)
        short = [name for name in trials.ids_without_task if not traces_with_name[name]]
        short += [name for name in trials.tasks_without_id if rows_so_far[name] > traces_with_name[name]]
        short = [name for name in short if name.lower() not in _TOTALS]
        if short:
            shown = one_line(", ".join(short[:_MOST_NAMED]), 200)
            if len(short) > _MOST_NAMED:
                shown += f" and {len(short) - _MOST_NAMED:,} more"
            yield _unmatched_list(path, f"there are more grades than traces for {shown}")


def _unmatched_list(path: Path, why: str) -> Trace:
    row = unreadable(path.name, "unknown", path, why)
    return replace(row, source=str(path), error=f"{row.error} {_ADVICE}")
