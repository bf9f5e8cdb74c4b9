"""The page of one trace, and its files. A file is found by what the store says, never by a path in the address."""

from collections.abc import Sequence
from typing import Any, Literal

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse, Response

from traceqa.agents.builtin import BUILTIN
from traceqa.analysis.job import Job
from traceqa.core.errors import WorkspaceLost
from traceqa.core.records import Analysis, TraceRecord
from traceqa.core.result import Evidence
from traceqa.models.prices import typical_cost
from traceqa.web.state import App, AppState, Number
from traceqa.web.timeline import WINDOW, MarkedText, marked_text, tab_of, timeline, window_start
from traceqa.workspace.contents import Contents, MemoryContents
from traceqa.workspace.rebuilt import FILES_INDEX, steps_by_file
from traceqa.workspace.summary import step_file

router = APIRouter()

_MOST_REBUILT_FILES_SHOWN = 30
_FILES_BY_TAB = {
    "files": (FILES_INDEX,),
    "logs": ("environment_logs.txt", "worker_logs.txt"),
    "details": ("prompt.txt", "details.txt", "file_changes.txt", "metadata.json"),
}
_SUGGESTED_QUESTIONS = (
    "Did the agent complete the task?",
    "What errors occurred, and why?",
    "Is there any reward hacking?",
    "Could it have used fewer steps?",
)


@router.get("/runs/{name}/trace")
def trace(
    app: App,
    name: str,
    id: str,
    tab: Literal["timeline", "files", "logs", "details", "analysis"] | None = None,
    step: Number = 0,
    finding: str = "",
) -> HTMLResponse:
    """Unless the address names a tab or a step, the page opens at the first evidence."""
    run = app.run(name)
    row = app.trace(run, id)
    analyses = app.store.analyses_about(run.run_id, [row])
    # The chosen finding comes first, then other findings, then other verdicts.
    analyses.sort(key=lambda analysis: (analysis.analysis_id != finding, not analysis.is_finding, not analysis.verdict))
    cited = _cited_evidence(analyses, id, finding)
    if not tab:
        tab = tab_of(cited[0]) if cited and not step else "timeline"
    if not step:
        step = next((evidence.step for evidence in cited if evidence.step), 0)
    step = min(step, row.steps)
    try:
        contents = _contents(app, row, tab, step, cited)
    except WorkspaceLost as error:
        contents = {"loss": str(error), "estimate": None}  # The verdicts and their quotes can still be shown.
    return app.page(
        "trace",
        run,
        row=row,
        tab=tab,
        step=step,
        start=window_start(step),
        size=WINDOW,
        finding=finding,
        analyses=[analysis for analysis in analyses if analysis.purpose == "result"],
        questions=[analysis for analysis in analyses if analysis.purpose == "question"],
        **contents,
        suggestions=_SUGGESTED_QUESTIONS,
    )


@router.get("/runs/{name}/file")
def file(app: App, name: str, id: str, step: Number = 0, picture: Number = 0, named: str = "") -> Response:
    """A step's whole text or one of its pictures, or one of the files that the tabs show."""
    row = app.trace(app.run(name), id)
    files = _files(app, row)
    if named and any(named in _names_on_tab(files, tab) for tab in _FILES_BY_TAB):
        file_name = named
    elif picture == 1:
        file_name = f"screenshots/step_{step:04}.png"
    elif picture:
        file_name = f"screenshots/step_{step:04}_{picture}.png"
    else:
        file_name = step_file(step)
    if file_name not in files:
        raise HTTPException(404, "This trace has no such file.")
    return Response(files[file_name], media_type="image/png" if file_name.startswith("screenshots/") else "text/plain")


def _files(app: AppState, row: TraceRecord) -> Contents:
    return app.store.workspace(row.workspace).files if row.workspace else MemoryContents({})


def _contents(app: AppState, row: TraceRecord, tab: str, step: int, cited: Sequence[Evidence]) -> dict[str, Any]:
    """All that the page takes from the trace's workspace."""
    files = _files(app, row)
    return {
        "loss": None,
        "timeline": list(timeline(files, window_start(step), cited)) if row.workspace and tab == "timeline" else [],
        "files": _files_of_tab(files, tab, cited),
        "whole_files": _names_on_tab(files, tab),
        "estimate": _cost_of_a_question(app, row) if tab == "analysis" else None,
    }


def _cited_evidence(analyses: Sequence[Analysis], trace_id: str, chosen_id: str) -> list[Evidence]:
    """What the findings and the chosen analysis quote from this trace."""
    shown = [analysis for analysis in analyses if analysis.is_finding or analysis.analysis_id == chosen_id]
    return [evidence for analysis in shown for evidence in analysis.evidence if evidence.trace_id == trace_id]


def _names_on_tab(files: Contents, tab: str) -> list[str]:
    names = list(_FILES_BY_TAB.get(tab, ()))
    if tab == "files":
        names += steps_by_file(files)
    return names


def _files_of_tab(files: Contents, tab: str, cited: Sequence[Evidence]) -> list[MarkedText]:
    """The cited files that belong on this tab, and then the tab's own."""
    if tab not in _FILES_BY_TAB:
        return []
    cited_names = [evidence.file for evidence in cited if tab_of(evidence) == tab]
    texts = []
    for name in dict.fromkeys([*cited_names, *_names_on_tab(files, tab)[: 1 + _MOST_REBUILT_FILES_SHOWN]]):
        if name in files:
            quotes = [evidence.quote for evidence in cited if evidence.file == name]
            texts.append(marked_text(name, files.text(name), quotes, may_fold=False))
    return texts


def _cost_of_a_question(app: AppState, row: TraceRecord) -> float | None:
    if not row.workspace:
        return None
    job = Job.of(BUILTIN["ask"], app.store.workspace(row.workspace), app.settings)
    return typical_cost(job.price, job.opening_tokens) if job.price else None
