"""The command that compares two runs."""

from typing import Annotated

from typer import Argument, Context, Exit

from traceqa.cli import options as o

_EXIT_INCOMPLETE = 3


def compare(
    context: Context,
    a: Annotated[str, Argument(metavar="A", help="The earlier side: a run's id or name, `latest`, or a source.")],
    b: Annotated[str, Argument(metavar="B", help="The later side. The difference is B less A.")],
    exclude: o.Exclude = None,
    input_format: o.InputFormat = None,
    column: o.Column = None,
    score: o.Score = None,
    full_marks: o.FullMarks = None,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Say whether B scores better than A, task by task.

    A word that is both a run's name and a path means the run. Write ./NAME for the path. With the same name twice, A
    is the run of that name before the latest.
    """
    from traceqa.cli.compare_views import print_comparison
    from traceqa.cli.output import print_json, say
    from traceqa.runs.comparing import compare_references

    given = [name for name, value in context.params.items() if value]
    if column:
        given.append("columns")
    comparison = compare_references(a, b, o.settings_from(context), given)
    if json:
        for row in comparison.rows():
            print_json(row)
        for note in comparison.notes:
            say(note, "yellow")
    else:
        print_comparison(comparison)
    if not comparison.is_complete:
        raise Exit(_EXIT_INCOMPLETE)
