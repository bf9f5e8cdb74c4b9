"""The trials that a table of results lists, but that no trace stands for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from traceqa.core.text import count, one_line
from traceqa.core.trace import Trace
from traceqa.sources.missing import missing
from traceqa.sources.problems import unreadable
from traceqa.sources.results_tables.trace_names import OWN_ID, TraceNames, TracesByKind, counted
from traceqa.sources.results_tables.trial_lists import TrialList

_ADVICE = "If it does not list this run's trials, leave it out with --exclude."
_MOST_NAMED = 5
_TOTALS = {"total", "totals", "grand total", "mean", "average", "overall"}

_ListedIn = tuple[Path, TrialList]


def absent_trials(lists: Mapping[Path, list[TrialList]], traces: TraceNames) -> Iterator[Trace]:
    by_id = counted(traces.ids)
    # One harness's id is another's task, as in SWE-bench.
    by_name = by_id | counted(traces.tasks)
    names = {name for counts in by_name.values() for name in counts}
    tables: list[_ListedIn] = []
    for path, in_file in lists.items():
        # Beside a list that names a trace, one that names none holds a run's totals or a trial's checks.
        of_this_run = [trials for trials in in_file if _has_one_of(trials, names)]
        tables += [(path, trials) for trials in of_this_run or in_file]
    yield from _of_rows_with_both_names(tables, by_id)
    yield from _of_runs_that_share_ids(tables, traces)

    # Files with the same suffix and columns are parts of one list. A crashed trial's file may have other columns.
    by_layout: dict[tuple[str | int, ...], list[_ListedIn]] = defaultdict(list)
    known_files = set()
    for path, trials in tables:
        by_layout[path.suffix.lower(), trials.depth, *trials.columns].append((path, trials))
        if _has_one_of(trials, names):
            known_files.add((path.name, trials.depth))
    for parts in by_layout.values():
        if any((path.name, trials.depth) in known_files for path, trials in parts):
            yield from _of_rows_with_one_name(parts, by_name)


def _best_match(rows: Mapping[str, int], by_kind: TracesByKind) -> Counter[str]:
    """A table names all of its trials in one way, so that a name of one kind must not fill a gap in another."""

    def rows_with_a_trace(traces: Counter[str]) -> int:
        return sum(min(number, traces.get(name, 0)) for name, number in rows.items())

    return max(by_kind.values(), key=rows_with_a_trace, default=Counter())


def _has_one_of(trials: TrialList, names: set[str]) -> bool:
    tasks = (task for rewards in trials.rewards.values() for task, _ in rewards)
    return not names.isdisjoint(trials.names) or not names.isdisjoint(tasks)


def _of_rows_with_both_names(tables: list[_ListedIn], by_id: TracesByKind) -> Iterator[Trace]:
    """A row for each absent trial. A list that matches no trace at all gets only one."""
    reported: Counter[str] = Counter()
    for path, trials in tables:
        rows = {trial_id: len(rewards) for trial_id, rewards in trials.rewards.items()}
        traces_with_id = _best_match(rows, by_id)
        if rows and traces_with_id.keys().isdisjoint(rows):
            listed = count(sum(rows.values()), "graded trial")
            yield _unmatched_list(path, f"it lists {listed}, but no trace has such an id")
            continue
        for trial_id, rewards in trials.rewards.items():
            for (task_id, _), reward in list(rewards.items())[traces_with_id[trial_id] + reported[trial_id] :]:
                reported[trial_id] += 1
                row = replace(missing(trial_id, "unknown", path), source=str(path))
                # Where several trials use the id and some have their trace, which of them lacks one is not known.
                yield row if traces_with_id[trial_id] else replace(row, task_id=task_id, reward=reward)


def _of_runs_that_share_ids(tables: list[_ListedIn], traces: TraceNames) -> Iterator[Trace]:
    """Where each run's folder has its own table and traces, the trace of one run does not stand for another's."""
    listed: dict[Path, set[str]] = defaultdict(set)
    for path, trials in tables:
        listed[path.parent].update(trials.rewards, trials.ids_without_task)
    if len(listed) < 2:
        return
    folders_with: dict[str, set[Path]] = defaultdict(set)
    for trace_id, place in traces.places.items():
        own_id = traces.ids[OWN_ID].get(trace_id, "")
        for folder in [place, *place.parents]:
            if own_id in listed.get(folder, ()):
                folders_with[own_id].add(folder)
    runs = set().union(*folders_with.values())
    for path, trials in tables:
        if path.parent not in runs:
            continue
        above = set(path.parents)  # A table further up covers this folder too, so it is not another run's.
        elsewhere = []
        for name in [*trials.rewards, *trials.ids_without_task]:
            folders = folders_with.get(name, set())
            if path.parent not in folders and not folders <= above:
                elsewhere.append(name)
        if elsewhere:
            yield _unmatched_list(path, f"only another table's folder has a trace for {_first_few(elsewhere)}")


def _of_rows_with_one_name(parts: list[_ListedIn], by_name: TracesByKind) -> Iterator[Trace]:
    """Such rows may be metrics, so their grades stay out of the score."""
    traces_with_id = _best_match({name: 1 for _, trials in parts for name in trials.ids_without_task}, by_name)
    all_tasks = Counter(name for _, trials in parts for name in trials.tasks_without_id.elements())
    traces_with_task = _best_match(all_tasks, by_name)
    rows_so_far: Counter[str] = Counter()
    for path, trials in parts:
        rows_so_far.update(trials.tasks_without_id)
        short = [name for name in trials.ids_without_task if not traces_with_id[name]]
        short += [name for name in trials.tasks_without_id if rows_so_far[name] > traces_with_task[name]]
        short = [name for name in short if name.lower() not in _TOTALS]
        if short:
            yield _unmatched_list(path, f"there are more grades than traces for {_first_few(short)}")


def _first_few(names: list[str]) -> str:
    shown = one_line(", ".join(names[:_MOST_NAMED]), 200)
    if len(names) > _MOST_NAMED:
        shown += f" and {len(names) - _MOST_NAMED:,} more"
    return shown


def _unmatched_list(path: Path, why: str) -> Trace:
    row = unreadable(path.name, "unknown", path, why)
    return replace(row, source=str(path), error=f"{row.error} {_ADVICE}")
