"""The `traceqa tasks` command, which ranks a run's tasks by how broken they are."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from typer import Context

from traceqa.cli import options as o
from traceqa.core.text import one_line

if TYPE_CHECKING:
    from traceqa.insights.tasks import TaskSummary

_MAX_ROWS = 50
_MAX_FIXES = 10


def tasks(context: Context, run: o.RunName = None, store: o.StoreFolder = None, json: o.Json = False) -> None:
    """Rank a run's tasks by hacks, wrong grades and platform errors, and suggest fixes."""
    from traceqa.cli.output import out, print_json, say
    from traceqa.report.tasks import stored_tasks, tasks_headline, unknown_counts
    from traceqa.store.store import Store

    with Store(o.settings_from(context).store) as opened:
        info = opened.run(run)
        ranked = stored_tasks(opened, opened.load(info))
    if info.why_unfinished:
        say(f"Run {info.run_id} is not whole. {info.why_unfinished}", "yellow")
    if json:
        for task in ranked:
            print_json(task.record())
        return
    if ranked:
        _print_ranking(ranked)
        _print_fixes(ranked)
    say(tasks_headline(ranked), console=out)
    legend = unknown_counts(info, ranked)
    if legend:
        say(legend, "dim", out)


def _print_ranking(ranked: Sequence["TaskSummary"]) -> None:
    from traceqa.cli.output import out, print_table, say
    from traceqa.insights.tasks import AGENT_BY_COUNT
    from traceqa.report.tasks import NO_TASK, check_words, count_words, note_words, passes_words

    # The traces that name no task come last, and are shown however many tasks there are.
    shown = [task for number, task in enumerate(ranked) if number < _MAX_ROWS or task.task_id is None]
    rows = []
    for task in shown:
        counts = [count_words(task, name) for name in AGENT_BY_COUNT]
        notes = note_words(task)
        if task.check:
            notes.append(check_words(task.check))
        name = one_line(task.task_id or NO_TASK, 60)
        rows.append([name, task.runs, passes_words(task), *counts, task.unjudged, "; ".join(notes)])
    print_table(["task", "runs", "passed", "hacks", "false pos", "false neg", "errors", "unjudged", "notes"], rows)
    if len(shown) < len(ranked):
        say(f"and {len(ranked) - len(shown):,} more, which --json lists", "dim", out)
    out.print()


def _print_fixes(ranked: Sequence["TaskSummary"]) -> None:
    from traceqa.cli.output import out, say

    with_a_fix = [task for task in ranked if task.suggested_fix]
    if not with_a_fix:
        return
    say("Suggested fixes:", "bold", out)
    for task in with_a_fix[:_MAX_FIXES]:
        say(f"  {one_line(task.task_id or '', 60)}: {one_line(task.suggested_fix or '', 400)}", console=out)
    if len(with_a_fix) > _MAX_FIXES:
        say(f"  and {len(with_a_fix) - _MAX_FIXES:,} more, which --json lists", "dim", out)
    out.print()
