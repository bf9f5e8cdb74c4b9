"""The command that writes out the traces that a run cleared."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from traceqa.cli import options as o
from traceqa.core.errors import RunStopped
from traceqa.core.text import count, one_line

_MAX_ID_COLUMN_WIDTH = 50


def filter(
    context: Context,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="A new or empty folder to write them to.")],
    run: o.RunName = None,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Write out the traces that were cleared, in their own format, and say why each other one was dropped.

    The output is not redacted. The exit code is 3 if a cleared trace cannot be written, or the run did not finish.
    """
    from traceqa.cli.output import err, out, print_json, say
    from traceqa.runs.filtering.output import write_output
    from traceqa.runs.filtering.plan import NOT_REDACTED, plan_filter
    from traceqa.store.store import Store

    with Store(o.settings_from(context).store) as opened:
        plan = plan_filter(opened, opened.run(run))
        write_output(plan, output, opened)
    if json:
        for row in plan.rows:
            print_json(asdict(row))
    else:
        _print_dropped([(one_line(row.trace_id, 400), one_line(row.why, 1000)) for row in plan.rows if not row.kept])
    summary = f"Kept {len(plan.kept):,} of {count(len(plan.rows), 'trace')} in {output}. {NOT_REDACTED}"
    say(summary, console=err if json else out)
    if plan.why_nothing_is_cleared:
        say(plan.why_nothing_is_cleared, "yellow")
    if plan.why_incomplete:
        raise RunStopped(plan.why_incomplete)


def _print_dropped(rows: list[tuple[str, str]]) -> None:
    """The columns are padded here, because Rich takes about a second to lay out 2,000 rows."""
    if rows:
        rows = [("dropped", "why"), *rows]
        width = min(max(len(trace_id) for trace_id, _ in rows), _MAX_ID_COLUMN_WIDTH)
        print("\n".join(f"{trace_id:{width}}  {why}" for trace_id, why in rows), flush=True)
