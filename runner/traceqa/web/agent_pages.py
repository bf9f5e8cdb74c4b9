"""The page of one agent, with its versions side by side, and the file that it is exported as."""

from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse, Response

from traceqa.agents.agent import definition_of
from traceqa.agents.agent_file import agent_file
from traceqa.agents.builtin import BUILTIN
from traceqa.agents.field_lines import field_lines
from traceqa.core.errors import SetupError
from traceqa.insights.versions import VersionValidation, share_in_words, validate_versions
from traceqa.runs.agent_history import load_history
from traceqa.runs.agent_versions import version_of
from traceqa.web.state import App, AppState, Number

router = APIRouter()

_ROWS_PER_PAGE = 25


@router.get("/agents/{name}")
def agent_page(app: App, name: str, a: str = "", b: str = "", skip: Number = 0) -> HTMLResponse:
    """`a` and `b` name the two judges to compare."""
    try:
        history = load_history(app.store, name, app.library.agents)
    except SetupError as error:
        raise HTTPException(404, "There is no such agent.") from error
    agent = app.library.agents.get(history.agent)
    versions = {version.version: version for version in history.versions}
    if agent:
        versions.setdefault(agent.version, version_of(agent, app.settings.redact))
    rows = {f"{row.agent_version or 'unknown'} {row.model}": row for row in validate_versions(history)}
    pair = _pair(list(rows), a, b)
    columns = _columns_using(app, history.agent) if agent else []
    # A column that adds a query, or withholds data, runs a version of its own.
    current = {agent.version, *(column["version"] for column in columns)} if agent else set()
    return app.page(
        "agent",
        agent_name=history.agent,
        agent=agent,
        is_builtin=history.agent in BUILTIN,
        spec=app.library.spec(history.agent),
        columns=columns,
        current=current,
        labels=len({label.content for label in history.labels}),
        versions=versions,
        rows=rows,
        pair=pair,
        differences=_differences(*(rows[judge] for judge in pair)) if pair else [],
        skip=skip,
        size=_ROWS_PER_PAGE,
        field_lines=field_lines,
        share_in_words=share_in_words,
    )


def _pair(judges: list[str], a: str, b: str) -> tuple[str, str] | None:
    """The two that were chosen, or else the two newest."""
    if a in judges and b in judges:
        return a, b
    if len(judges) < 2:
        return None
    return judges[-2], judges[-1]


def _differences(first: VersionValidation, second: VersionValidation) -> list[dict[str, Any]]:
    return [row for row in first.differences if (row["other_version"], row["other_model"]) == second.judge]


def _columns_using(app: AppState, agent: str) -> list[dict[str, Any]]:
    return [
        {"run": taskset.run, "name": column.name, "version": app.library.agent_for(column).version}
        for taskset in app.tasksets.values()
        for column in taskset.columns.values()
        if column.agent == agent
    ]


@router.get("/agents/{name}/export")
def export_agent(app: App, name: str, run: str = "", column: str = "") -> Response:
    """A column's file has the column's name, query and data, since its cached verdicts depend on them."""
    table = app.library.spec(name)
    if not table:
        raise HTTPException(404, "Only an agent that was made in the web app can be exported.")
    if column:
        used = app.taskset(run).columns.get(column)
        if not used or used.agent != name:
            raise HTTPException(404, "This taskset has no such column.")
        if column in BUILTIN:
            raise SetupError(f"A file cannot redefine the built-in agent {column}. Export {name} itself.")
        agent = app.library.agent_for(used)
        name = column
        definition = definition_of(agent)
        table |= {key: definition[key] for key in ("query", "data") if key in definition}
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(name)}.toml"}
    return Response(agent_file(name, table), media_type="application/toml", headers=headers)
