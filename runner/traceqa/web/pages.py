"""The pages of runs, tasks, agents and analyses, and the stream that tells a page to refresh."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, HTMLResponse, StreamingResponse

from traceqa.agents.builtin import BUILTIN
from traceqa.analysis.transcript import SECOND_TRANSCRIPT_FILE, RecordedTurn, transcript_losses, turns_in
from traceqa.core.errors import SetupError
from traceqa.core.records import Analysis, StoredRun
from traceqa.insights.gate import Gate
from traceqa.insights.patterns import groups, named_patterns
from traceqa.report.facts import excluded_files
from traceqa.report.passages import inside
from traceqa.runs.tally import Tally
from traceqa.web.state import App, AppState, Number, link
from traceqa.web.table import TRACES_PER_PAGE, TableView, table_page
from traceqa.web.timeline import marked_text

router = APIRouter()

_TRACES_PER_TASK_PAGE = 25
_EVENT_POLL_SECONDS = 0.3


@router.get("/")
def home(app: App) -> HTMLResponse:
    sizes = app.store.search.traces_by_run()
    flagged = app.store.search.flagged_by_run()
    return app.page("home", runs=app.store.runs(), sizes=sizes, flagged=flagged)


@router.get("/agents")
def agents(app: App) -> HTMLResponse:
    not_loaded = set(app.store.history.base_agents().values()) - app.library.agents.keys()
    return app.page("agents", builtin=BUILTIN, not_loaded=sorted(not_loaded))


@router.get("/runs/{name}")
def run_table(app: App, name: str, view: Annotated[TableView, Query()]) -> HTMLResponse:
    run = app.run(name)
    return app.page("table", run, view=view, table=table_page(app.store, run.run_id, view), size=TRACES_PER_PAGE)


@router.get("/runs/{name}/summary")
def summary(app: App, name: str) -> HTMLResponse:
    """It reads every analysis, so the table does not wait for it."""
    run = app.run(name)
    with app.store.snapshot(run, [agent.name for agent in run.agents]) as stored:
        return _summary_page(app, stored)


def _summary_page(app: AppState, stored: StoredRun) -> HTMLResponse:
    run = stored.info
    gate = None
    problem = None
    try:
        gate = Gate.load(app.settings).apply(stored)
    except SetupError as error:
        problem = str(error)
    recurring = [group for group in groups(stored) if len(group.traces) > 1]
    named = named_patterns(app.store.patterns(run.run_id))
    listed = {name for group in recurring for name in group.traces}
    listed.update(name for pattern in named for name in pattern.traces)
    if gate:
        listed.update(analysis.about for check in gate.checks for analysis in check.analyses)
        listed.update(analysis.about for analysis, _ in gate.reviewed)
    return app.page(
        "summary",
        run,
        gate=gate,
        problem=problem,
        excluded=excluded_files(run),
        tally=Tally.of(stored.analyses),
        groups=recurring,
        named=named,
        addresses=_subject_links(stored, listed),
    )


def _subject_links(run: StoredRun, listed: Collection[str]) -> dict[str, str]:
    """The address of each trace and task, by the name under which the summary lists it."""
    # A trace that ended in an error is listed even if it has no analysis.
    failed = [trace.trace_id for trace in run.traces if trace.error and trace.trace_id in listed]
    links = {trace_id: link(run.info.run_id, "trace", id=trace_id) for trace_id in failed}
    for analysis in run.analyses:
        if len(links) == len(listed):
            break
        if analysis.about in links or analysis.about not in listed:
            continue
        if analysis.trace_id:
            links[analysis.about] = link(run.info.run_id, "trace", id=analysis.trace_id)
        else:
            links[analysis.about] = link(run.info.run_id, "task", id=analysis.task_id)
    return links


@router.get("/runs/{name}/task")
def task(app: App, name: str, id: str, skip: Number = 0) -> HTMLResponse:
    run = app.run(name)
    rows = app.store.traces_of_task(run.run_id, id)
    if not rows:
        raise HTTPException(404, "This run has no such task.")
    analyses = app.store.analyses_of_task(run.run_id, id)
    return app.page("task", run, task=id, rows=rows, analyses=analyses, skip=skip, size=_TRACES_PER_TASK_PAGE)


def _investigations(app: AppState, analysis: Analysis) -> list[list[RecordedTurn]]:
    """The turns of the analysis's transcript, and of its second opinion's if it has one."""
    first = analysis.analysis_trace
    if not first:
        return []
    paths = [inside(app.store.transcripts, str(path)) for path in (first, first.with_name(SECOND_TRANSCRIPT_FILE))]
    return [turns_in(path) for path in paths if path]


@router.get("/analyses/{analysis_id}")
def transcript(app: App, analysis_id: str) -> HTMLResponse:
    analysis = app.analysis(analysis_id)
    investigations = _investigations(app, analysis)
    return app.page(
        "analysis",
        app.run(analysis.run_id),
        analysis=analysis,
        investigations=investigations,
        losses=transcript_losses(analysis),
        marked_text=marked_text,
    )


@router.get("/analyses/{analysis_id}/picture")
def transcript_picture(app: App, analysis_id: str, name: str) -> FileResponse:
    analysis = app.analysis(analysis_id)
    turns = [turn for investigation in _investigations(app, analysis) for turn in investigation]
    pictures = {call.image for turn in turns for call in turn.calls if call.image}
    if name in pictures and analysis.analysis_trace:
        path = inside(analysis.analysis_trace.parent, name)
        if path:
            return FileResponse(path, media_type="image/png" if path.suffix == ".png" else "image/jpeg")
    raise HTTPException(404, "The analyst saw no such picture.")


@router.get("/events")
def events(app: App, analysis: str = "") -> StreamingResponse:
    """Says only that something has changed. The page then asks for itself again."""

    async def changes() -> AsyncIterator[str]:
        last_version = ""
        while not app.work.scheduler.stop.is_set():
            version = await asyncio.to_thread(_page_version, app, analysis)
            if version != last_version:
                last_version = version
                yield f"data: {version}\n\n"
            await asyncio.sleep(_EVENT_POLL_SECONDS)

    return StreamingResponse(changes(), media_type="text/event-stream")


def _page_version(app: AppState, analysis_id: str) -> str:
    """The page of an analysis also changes as its transcript grows, which the database does not see."""
    analysis = app.store.find_analysis(analysis_id)
    transcript_bytes = 0
    if analysis and analysis.analysis_trace:
        transcript_bytes = sum(file.stat().st_size for file in analysis.analysis_trace.parent.glob("*.json"))
    return f"{app.version}.{transcript_bytes}"
