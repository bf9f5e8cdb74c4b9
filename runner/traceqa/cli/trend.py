"""The `trend` command."""

from typing import Annotated

from typer import Context, Option

from traceqa.cli import options as o


def trend(
    context: Context,
    run: o.RunName = None,
    last: Annotated[int | None, Option(metavar="N", min=1, help="At most N runs. Default: 30")] = None,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Show the score and each agent's rate over the runs that have this run's name."""
    from traceqa.cli.trend_views import print_trend
    from traceqa.runs.history import DEFAULT_RUNS, trend_over_runs
    from traceqa.store.store import Store

    with Store(o.settings_from(context).store) as opened:
        found = trend_over_runs(opened, opened.run(run), last or DEFAULT_RUNS)
    print_trend(found, "json" if json else "table")
