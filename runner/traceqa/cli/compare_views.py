"""A comparison as text for a terminal."""

from collections.abc import Sequence

from traceqa.cli.output import out, print_table, say
from traceqa.core.text import count
from traceqa.insights.compare import Difference, RunComparison, TaskPair
from traceqa.insights.compare_findings import NewFinding

_SHOWN = 15


def print_comparison(comparison: RunComparison) -> None:
    for letter, side in zip("AB", comparison.sides, strict=True):
        say(f"{letter}: {side}", console=out)
    out.print()
    rows = [_score_row("reported", comparison)]
    if comparison.corrected:
        rows.append(_score_row("corrected", comparison.corrected))
    print_table(["score", "A", "B", "difference", "95% interval"], rows)
    out.print()
    say(comparison.conclusion, "bold", out)
    for note in comparison.notes:
        say(note, "yellow", out)

    out.print()
    tasks = count(comparison.tasks, "paired task")
    say(f"Of {tasks}, {comparison.up:,} went up and {comparison.down:,} went down, as reported.", console=out)
    _print_tasks("went down", comparison.went_down, with_corrected=bool(comparison.corrected))
    _print_tasks("went up", comparison.went_up, with_corrected=bool(comparison.corrected))
    _print_new_findings(comparison.new_findings)


def _score_row(name: str, found: Difference) -> list[str]:
    interval = f"{found.low:+z.3f} to {found.high:+z.3f}"
    return [name, f"{found.a:.3f}", f"{found.b:.3f}", f"{found.difference:+z.3f}", interval]


def _print_tasks(heading: str, pairs: Sequence[TaskPair], with_corrected: bool) -> None:
    if not pairs:
        return
    columns = [heading, "A", "B", "change"]
    if with_corrected:
        columns += ["A corrected", "B corrected"]
    rows = []
    for pair in pairs[:_SHOWN]:
        row = [pair.task_id, f"{pair.a:.3f}", f"{pair.b:.3f}", f"{pair.change:+.3f}"]
        if with_corrected:
            row += [f"{pair.corrected_a:.3f}", f"{pair.corrected_b:.3f}"]
        rows.append(row)
    out.print()
    print_table(columns, rows)
    _print_how_many_more(len(pairs))


def _print_new_findings(findings: Sequence[NewFinding]) -> None:
    if not findings:
        return
    rows = (
        [finding.task_id, finding.agent, finding.kind, len(finding.analysis_ids), finding.in_a, finding.analysis_ids[0]]
        for finding in findings[:_SHOWN]
    )
    out.print()
    print_table(["new finding on", "agent", "kind", "in B", "in A", "analysis"], rows, spare=["analysis"])
    _print_how_many_more(len(findings))


def _print_how_many_more(total: int) -> None:
    if total > _SHOWN:
        say(f"… and {total - _SHOWN:,} more, which --json lists.", "dim", out)
