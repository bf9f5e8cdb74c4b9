"""An agent's agreement with labels, in a terminal."""

from traceqa.cli.output import out, print_table
from traceqa.cli.views import indented
from traceqa.core.text import count
from traceqa.insights.validation import Validation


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
