"""An agent's agreement with labels, in a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from traceqa.cli.output import out, print_table
from traceqa.cli.views import indented
from traceqa.core.text import count
from traceqa.insights.validation import Validation
from traceqa.insights.versions import VersionValidation, share_in_words

_MOST_ROWS = 50


def print_validation(found: Validation) -> None:
    out.print(f"{found.agent}: {count(found.labels, 'label')}", style="bold")
    columns = ["unjudged", "accuracy"]
    if found.tp is not None:
        columns = ["tp", "fp", "fn", "tn", "unjudged", "precision", "recall", "f1", "auc"]
    values = (getattr(found, name) for name in columns)
    print_table(columns, [[f"{value:.3f}" if isinstance(value, float) else value for value in values]])
    if found.strict_recall is not None and found.strict_recall != found.recall:
        out.print(f"Recall is {found.strict_recall:.3f} if unjudged traces count as misses.", style="yellow")
    if found.by_class:
        out.print()
        rows = ([name, n["right"], n["total"], f"{n['accuracy']:.3f}"] for name, n in found.by_class.items())
        print_table(["class", "right", "of", "accuracy"], rows)
    if found.disagreements:
        out.print()
        print_table(["disagrees on", "label", "verdict", "analysis"], ([*row.values()] for row in found.disagreements))
    if found.unmatched:
        indented(out, f"\nThese labels match no trace: {', '.join(found.unmatched)}", 0, "yellow")
    out.print()


def print_versions(rows: Sequence[VersionValidation]) -> None:
    out.print(f"{rows[0].agent}: {count(rows[0].labels, 'review label')}", style="bold")
    columns = ["version", "model", "verdicts", "precision (95% interval)", "recall (95% interval)", "not judged"]
    print_table(columns, map(_figures, rows))
    for note in _notes(rows):
        indented(out, note, 0, "yellow")

    wrong = [[*_judge(row), *_labelled(item), item["verdict"]] for row in rows for item in row.disagreements]
    _print_some("Judged wrongly", ["version", "model", "id", "run", "label", "verdict"], wrong)
    not_judged = [[*_judge(row), *_labelled(item), item["reason"]] for row in rows for item in row.not_judged]
    _print_some("Labelled, but not judged", ["version", "model", "id", "run", "label", "reason"], not_judged)
    # Each difference is in the rows of both its judges, and is printed for the one that flagged.
    differences = [
        [*_labelled(item), " ".join(_judge(row)), f"{item['other_version'] or 'unknown'} {item['other_model']}"]
        for row in rows
        for item in row.differences
        if item["verdict"]
    ]
    _print_some("Where two versions disagree", ["id", "run", "label", "flagged by", "not by"], differences)


def _judge(row: VersionValidation) -> list[str]:
    return [row.agent_version or "unknown", row.model]


def _labelled(item: Mapping[str, Any]) -> list[Any]:
    return [item["id"], item["run_id"], item["target"]]


def _figures(row: VersionValidation) -> list[Any]:
    hits = row.tp or 0
    precision = share_in_words(hits, hits + (row.fp or 0))
    recall = share_in_words(hits, hits + (row.fn or 0))
    return [*_judge(row), row.verdicts, precision, recall, row.unjudged]


def _notes(rows: Sequence[VersionValidation]) -> Iterator[str]:
    if not rows[0].labels:
        yield "Agree or disagree with some verdicts in the web app, or give a file of labels."
    for row in rows:
        if row.strict_recall is not None and row.strict_recall != row.recall:
            judge = " with ".join(_judge(row))
            yield f"The recall of {judge} is {row.strict_recall:.3f} if unjudged traces count as misses."
    if any(row.agent_version is None for row in rows):
        yield "The verdicts of an unknown version were stored by an earlier release, and may be of several versions."
    if rows[0].labelled_both_ways:
        yield f"These are labelled both ways, and the later label is used: {', '.join(rows[0].labelled_both_ways)}"


def _print_some(title: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    if not rows:
        return
    out.print(f"\n{title}", style="bold")
    print_table(columns, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        out.print(f"… and {len(rows) - _MOST_ROWS:,} more, which --json lists", style="dim")
