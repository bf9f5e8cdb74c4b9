"""The page that compares a run with another."""

from collections.abc import Sequence

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from traceqa.core.errors import SetupError
from traceqa.core.records import RunInfo
from traceqa.insights.compare import compare_sides
from traceqa.runs.comparing import stored_side
from traceqa.web.state import App

router = APIRouter()


@router.get("/runs/{name}/compare")
def compare(app: App, name: str, a: str = "") -> HTMLResponse:
    """The page's own run is B. A is always a stored run, so that no request can have the server read a path."""
    run = app.run(name)
    others = [other for other in app.store.runs() if other.run_id != run.run_id]
    other = app.store.run(a, other_than=run.run_id) if a else _run_before(run, others)
    comparison = None
    problem = None
    if other:
        try:
            comparison = compare_sides(stored_side("A", app.store, other), stored_side("B", app.store, run))
        except SetupError as error:
            problem = str(error)
    return app.page("compare", run, others=others, other=other, comparison=comparison, problem=problem)


def _run_before(run: RunInfo, others: Sequence[RunInfo]) -> RunInfo | None:
    """The last finished run before this one, and one of the same name if there is any."""
    earlier = [other for other in others if other.started <= run.started and other.state == "finished"]
    of_same_name = [other for other in earlier if run.name and other.name == run.name]
    return next(iter(of_same_name or earlier), None)
