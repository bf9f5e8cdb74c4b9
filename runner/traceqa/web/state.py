"""What every request works with."""

from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Depends, HTTPException, Query, Request
from fastapi.responses import HTMLResponse

from traceqa.core.errors import SetupError
from traceqa.core.records import Analysis, RunInfo, TraceRecord
from traceqa.core.settings import Settings
from traceqa.models.properties import properties_of
from traceqa.report.html import templates
from traceqa.runs.background import BackgroundWork
from traceqa.runs.library import AgentLibrary
from traceqa.runs.request import RunRequest
from traceqa.runs.taskset import Taskset
from traceqa.store.store import Store
from traceqa.web.timeline import tab_of

Number = Annotated[int, Query(ge=0, le=10**9)]


def link(run_id: str, page: str = "", /, **query: Any) -> str:
    """The address of one of a run's pages. Its query may have a `page` of its own, and leaves out empty values."""
    address = f"/runs/{quote(run_id, safe='')}"
    if page:
        address += f"/{page}"
    given = {name: value for name, value in query.items() if value not in (None, "")}
    if given:
        address += f"?{urlencode(given)}"
    return address


class AppState:
    """The store, the open tasksets and the templates. Its look-ups answer 404 for what is not there."""

    def __init__(self, store: Store, settings: Settings, request: RunRequest) -> None:
        self.store = store
        self.settings = settings
        self.library = AgentLibrary(store, settings, request.agents)
        self.work = BackgroundWork(store, settings)
        self.tasksets = {run.run_id: Taskset(self.work, self.library, run) for run in store.runs() if run.taskset}
        self._templates = templates("traceqa.web")
        self._templates.globals |= {"link": link, "app": self, "tab_of": tab_of, "properties_of": properties_of}

    def close(self) -> None:
        self.work.close()
        for taskset in self.tasksets.values():
            taskset.close()

    @property
    def version(self) -> str:
        """Changes whenever a page might."""
        return f"{self.store.version}.{hash(str(self.work.problems))}"

    def run(self, name: str) -> RunInfo:
        try:
            return self.store.run(name)
        except SetupError as error:
            raise HTTPException(404, "There is no such run. It may have been pruned.") from error

    def taskset(self, name: str) -> Taskset:
        taskset = self.tasksets.get(self.run(name).run_id)
        if not taskset:
            raise SetupError("This run was made on the command line. For columns, start `traceqa serve SOURCE`.")
        return taskset

    def trace(self, run: RunInfo, trace_id: str) -> TraceRecord:
        trace = self.store.trace(run.run_id, trace_id)
        if not trace:
            raise HTTPException(404, "This run has no such trace.")
        return trace

    def analysis(self, analysis_id: str) -> Analysis:
        analysis = self.store.find_analysis(analysis_id)
        if not analysis:
            raise HTTPException(404, "There is no such analysis. Its trace may have changed since.")
        return analysis

    def page(self, name: str, run: RunInfo | None = None, status: int = 200, **values: Any) -> HTMLResponse:
        if run:
            labels = self.store.reviews.plain_labels(run_id=run.run_id)
            values["labels"] = {(label.agent, label.subject_id): label.should_flag for label in labels}
            values["is_live"] = bool(run.taskset) or self.store.is_live(run.run_id)
        template = self._templates.get_template(f"{name}.html")
        return HTMLResponse(template.render(run=run, template=name, **values), status)


def app_state(request: Request) -> AppState:
    state: AppState = request.app.state.traceqa
    return state


App = Annotated[AppState, Depends(app_state)]
