"""The page of a run's trend: over the runs of its name, or over a key of its traces."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from traceqa.insights.grouping import values_by_key
from traceqa.insights.trend import trend_over_key
from traceqa.report.chart import Chart, chart_over_key
from traceqa.runs.history import DEFAULT_RUNS, trend_over_runs
from traceqa.web.state import App

router = APIRouter()


@router.get("/runs/{name}/trend")
def trend(app: App, name: str, by: str = "", last: Annotated[int, Query(ge=1)] = DEFAULT_RUNS) -> HTMLResponse:
    run = app.run(name)
    if by:
        stored = app.store.load_outcomes(run)
        chart = chart_over_key(stored, by)
        figures = trend_over_key(stored, by)  # The table has every value, even where the chart has ranges.
    else:
        figures = trend_over_runs(app.store, run, last)
        chart = Chart(figures)
    keys = values_by_key(app.store.traces(run.run_id))
    return app.page("trend", run, chart=chart, figures=figures, keys=keys, by=by, last=last)
