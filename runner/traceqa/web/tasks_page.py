"""The page that ranks a run's tasks."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from traceqa.report.tasks import stored_tasks, tasks_headline, unknown_counts
from traceqa.web.state import App, Number

router = APIRouter()

_TASKS_PER_PAGE = 100


@router.get("/runs/{name}/tasks")
def tasks(app: App, name: str, skip: Number = 0) -> HTMLResponse:
    run = app.run(name)
    ranked = stored_tasks(app.store, app.store.load(run, [agent.name for agent in run.agents]))
    return app.page(
        "tasks",
        run,
        ranked=ranked,
        headline=tasks_headline(ranked),
        legend=unknown_counts(run, ranked),
        skip=skip,
        size=_TASKS_PER_PAGE,
    )
