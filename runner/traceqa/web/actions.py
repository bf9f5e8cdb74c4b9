"""What a browser can change. Each request is JSON, which no other site's form can send."""

import re
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from traceqa.agents.builtin import STANDARD
from traceqa.agents.field_lines import parse_field_lines
from traceqa.core.errors import SetupError
from traceqa.core.text import count, dollars, visible
from traceqa.core.trace import Data
from traceqa.runs.forecast import total_cost
from traceqa.runs.library import Column
from traceqa.runs.taskset import CellSelection
from traceqa.web.state import App, AppState

router = APIRouter()


class _Form(BaseModel, str_strip_whitespace=True, str_max_length=50_000):
    """The body of a request."""


class NameForm(_Form):
    """The name of a column or an agent."""

    name: str


class ColumnForm(_Form):
    """A column to add."""

    agent: str
    name: str = ""
    query: str = ""
    data: list[Data]
    automatic: bool = False


class CellsForm(_Form):
    """The cells to run. A field that is left out selects all."""

    column: str | None = None
    task: str | None = None
    trace: str | None = None

    def selection(self) -> CellSelection:
        return CellSelection(column=self.column, task=self.task, trace=self.trace)


class QuestionForm(_Form):
    """A one-off question about a trace."""

    trace: str
    query: str


class VersionForm(_Form):
    """A version of an agent."""

    version: str


class DefinitionForm(_Form):
    """What defines an agent."""

    prompt: str
    fields: str = ""
    flag: str = ""
    model: str = ""

    def spec(self) -> dict[str, Any]:
        if not self.prompt:
            raise SetupError("Write the prompt first.")
        fields = parse_field_lines(visible(self.fields))
        return {"prompt": visible(self.prompt), "fields": fields, "flag": self.flag, "model": self.model}


class AgentForm(DefinitionForm):
    """An agent to create."""

    name: str


@router.post("/runs/{name}/columns")
def add_column(app: App, name: str, form: ColumnForm) -> None:
    if not form.data:
        raise SetupError("Tick at least one kind of data for the analyst to see.")
    column = Column(
        name=_column_name(form),
        agent=form.agent,
        query=visible(form.query) or None,
        data=tuple(form.data),
        automatic=form.automatic,
    )
    app.taskset(name).add_column(column)


def _column_name(form: ColumnForm) -> str:
    """The name that was given, or else the start of a free question, or else the agent's name."""
    if not form.name and form.agent != "ask":
        return form.agent or "question"
    words = re.findall(r"\w+", form.name or form.query.lower())
    name = "-".join(words[:6])[:60]
    return name.lstrip("_") or "question"


@router.post("/runs/{name}/columns/standard")
def add_standard_columns(app: App, name: str, _: _Form) -> None:
    taskset = app.taskset(name)
    for agent in STANDARD:
        if agent.name not in taskset.columns:
            taskset.add_column(Column(name=agent.name, agent=agent.name))


@router.post("/runs/{name}/columns/remove")
def remove_column(app: App, name: str, form: NameForm) -> None:
    app.taskset(name).remove_column(form.name)


@router.post("/runs/{name}/estimate")
def estimate(app: App, name: str, cells: CellsForm) -> dict[str, Any]:
    forecasts = [row for row in app.taskset(name).estimate(cells.selection()) if row.to_run]
    number = sum(row.to_run for row in forecasts)
    if not number:
        return {"count": 0, "text": "There is nothing left to run here."}
    models = ", ".join(dict.fromkeys(row.model for row in forecasts))
    cost = total_cost(forecasts)
    text = f"{count(number, 'analysis')} with {models}. Estimated cost: {dollars(cost)}."
    budget = app.work.scheduler.budget
    left = budget.cap - budget.spent
    if app.settings.max_cost is not None and (cost or 0) > left:
        text += f" Only {dollars(left)} is left under --max-cost, so some may stay undone."
    return {"count": number, "text": text}


@router.post("/runs/{name}/start")
def start(app: App, name: str, cells: CellsForm) -> None:
    app.taskset(name).start(cells.selection())


@router.post("/runs/{name}/cancel")
def cancel(app: App, name: str, form: NameForm) -> None:
    app.work.scheduler.cancel(app.run(name).run_id, form.name)


@router.post("/runs/{name}/ask")
def ask(app: App, name: str, form: QuestionForm) -> None:
    run = app.run(name)
    trace = app.trace(run, form.trace)
    app.work.ask(run.run_id, app.library.question(form.query), trace)


@router.post("/agents")
def make_agent(app: App, form: AgentForm) -> None:
    app.library.make(form.name, form.spec())


@router.post("/agents/{name}/edit")
def edit_agent(app: App, name: str, form: DefinitionForm) -> None:
    _redefine(app, name, form.spec())


@router.post("/agents/{name}/restore")
def restore_agent(app: App, name: str, form: VersionForm) -> None:
    _redefine(app, name, app.library.earlier_spec(name, form.version))


def _redefine(app: AppState, name: str, spec: dict[str, Any]) -> None:
    app.library.edit(name, spec)
    # Every taskset counts as running before any is waited for, so that no gate passes on the old verdicts.
    for planning in [taskset.plan_edited_agent(name) for taskset in app.tasksets.values()]:
        planning.result()


@router.post("/agents/remove")
def remove_agent(app: App, form: NameForm) -> None:
    app.library.remove(form.name)
