"""The agents that a column can use: built in, from the project, from `--agent`, or made on the agents page."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from traceqa.agents.agent import Agent
from traceqa.agents.builtin import BUILTIN
from traceqa.agents.catalog import catalog, choose, described
from traceqa.core.errors import SetupError
from traceqa.core.settings import DataNames, Settings
from traceqa.core.text import digest, visible
from traceqa.runs.agent_versions import version_of
from traceqa.store.store import Store

# A store may have come from anywhere, so no key that loads Python is ever taken from it, or from a browser.
_PLAIN_KEYS = ("prompt", "fields", "flag", "model", "description")


class Column(BaseModel, frozen=True):
    """An agent as one taskset uses it, under a name of its own."""

    name: str
    agent: str
    query: str | None = None
    data: DataNames | None = None
    automatic: bool = True  # Whether it runs on each new trace.


class AgentLibrary:
    """The agents that a server offers. `made` holds those from the agents page, which are kept in the store."""

    def __init__(self, store: Store, settings: Settings, loaded: Sequence[str | Agent]) -> None:
        self._store = store
        self._settings = settings
        self._fixed = dict(catalog(settings))
        if loaded:
            self._fixed.update({agent.name: agent for agent in choose(loaded, settings)})
        self.made: dict[str, Agent] = {}
        for name, spec in store.agents.specs().items():
            self._define(name, spec)

    @property
    def agents(self) -> dict[str, Agent]:
        """An agent from the store never replaces one that the user's code or project defines."""
        made = {name: agent for name, agent in self.made.copy().items() if name not in self._fixed}
        return self._fixed | made

    def agent_for(self, column: Column) -> Agent:
        agent = self.agents.get(column.agent)
        if not agent:
            raise SetupError(f"The agent {column.agent!r} is not loaded. Start the server with its --agent.")
        if agent is BUILTIN["ask"] and not column.query:
            raise SetupError("Write the question first.")
        data = column.data or agent.data
        if data and set(data) >= set(self._settings.data):
            data = None  # It withholds nothing, so the column has the version of its agent.
        return replace(agent, name=column.name, query=column.query or agent.query, data=data)

    def question(self, query: str) -> Agent:
        """The agent for a one-off question. Its name starts with `_`, so that it cannot be that of a column."""
        return self.agent_for(Column(name=f"_{digest(query)[:12]}", agent="ask", query=visible(query)))

    def make(self, name: str, spec: dict[str, Any]) -> None:
        if name in self.agents or name.startswith("_"):
            raise SetupError(f"The name {name!r} is taken. Choose another.")
        self._define(name, spec)
        self._store.agents.save(name, spec)

    def spec(self, name: str) -> dict[str, Any] | None:
        """The table that defines an agent from the agents page. None for any other agent."""
        spec = self._store.agents.specs().get(name)
        return _plain_spec(spec) if spec and name not in self._fixed else None

    def edit(self, name: str, spec: dict[str, Any]) -> None:
        """The tasksets must then plan its columns again."""
        if not self.spec(name):
            raise SetupError(f"Only an agent that was made in the web app can be edited, and {name!r} is not one.")
        self._define(name, spec)
        self._store.agents.save(name, spec)

    def earlier_spec(self, name: str, version: str) -> dict[str, Any]:
        for earlier in self._store.history.versions(name):
            if earlier.version == version and earlier.spec:
                return earlier.spec
        raise SetupError(f"The agent {name!r} has no version {version!r} that was made in the web app.")

    def remove(self, name: str) -> None:
        if self._store.columns.any_uses(name):
            raise SetupError(f"A column uses {name}. Remove that first.")
        self._store.agents.delete(name)
        self.made.pop(name, None)

    def _define(self, name: str, spec: dict[str, Any]) -> None:
        plain = _plain_spec(spec)
        agent = described(name, plain)
        self._store.history.save_version(name, version_of(agent, self._settings.redact, plain))
        self.made[name] = agent


def _plain_spec(spec: dict[str, Any]) -> dict[str, Any]:
    return {key: spec[key] for key in _PLAIN_KEYS if spec.get(key)}
