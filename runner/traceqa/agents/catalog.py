"""Finding agents: the built-in ones, a project's own, and those in TOML and Python files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from traceqa.agents.agent import Agent
from traceqa.agents.agent_file import read_agent_tables
from traceqa.agents.builtin import BUILTIN, STANDARD
from traceqa.agents.spec import AgentSpec
from traceqa.core.errors import SetupError, explain
from traceqa.core.settings import Settings
from traceqa.core.user_code import load_module, variable_of

# The modules that users' agents came from. They are remembered because a cluster's workers cannot import them.
own_modules: list[ModuleType] = []


def catalog(settings: Settings) -> dict[str, Agent]:
    """The built-in agents and those of the settings, by name."""
    return BUILTIN | {name: described(name, table) for name, table in settings.agents.items()}


def described(name: str, table: Any) -> Agent:
    """The agent that a table of traceqa.toml, or the web app's form, describes."""
    try:
        spec = AgentSpec.model_validate(table)
    except ValidationError as error:
        raise SetupError(f"The agent {name!r} cannot be used: {explain(error)}.") from None
    base = _imported(spec.python) if spec.python else BUILTIN.get(name)
    return spec.build(name, base)


def choose(wanted: Sequence[str | Agent], settings: Settings, query: str | None = None) -> list[Agent]:
    """The agents asked for, or else the standard ones."""
    known = catalog(settings)
    chosen: dict[str, Agent] = {}
    for item in wanted or [agent.name for agent in STANDARD]:
        for agent in _agents_in(item, known):
            first_of_that_name = chosen.setdefault(agent.name, agent)
            if first_of_that_name != agent:
                raise SetupError(f"Two different agents are named {agent.name!r}. Rename one.")
    if any(name.startswith("_") for name in chosen):
        raise SetupError("An agent's name cannot start with an underscore.")
    agents = list(chosen.values())
    if query:
        agents = [replace(agent, query=query.strip()) for agent in agents]
    if any(_is_ask(agent) and not agent.query for agent in agents):
        raise SetupError("The agent `ask` needs a question. Use `traceqa ask QUESTION SOURCE`, or give a query.")
    return agents


def _agents_in(item: str | Agent, known: dict[str, Agent]) -> list[Agent]:
    """An item is an agent, or one or more names and files with commas between them."""
    if isinstance(item, Agent):
        return [item]
    names = [item] if os.path.isfile(item) else [name.strip() for name in item.split(",")]
    agents = []
    for name in names:
        if _is_agent_file(name):
            agents += [described(own_name, table) for own_name, table in read_agent_tables(Path(name)).items()]
        else:
            agents.append(_named(name, known))
    return agents


def _is_agent_file(name: str) -> bool:
    """An agent's name has no dot, so a file that has one cannot hide an agent."""
    if name.lower().endswith(".toml"):
        return True
    return "." in name and not name.endswith(".py") and os.path.isfile(name)


def _is_ask(agent: Agent) -> bool:
    """The prompt is compared because `ask` may have been renamed, or given a rubric."""
    return str(agent.prompt).startswith(str(BUILTIN["ask"].prompt))


def _named(name: str, known: dict[str, Agent]) -> Agent:
    if ":" in name:
        return _imported(name)
    agent = known.get(name) or known.get(name.lower().replace("-", "_"))
    if agent:
        return agent
    raise SetupError(
        f"There is no agent named {name!r}. The agents are: {', '.join(known)}, or your FILE.toml or FILE.py:NAME."
    )


def _imported(reference: str) -> Agent:
    module = load_module(reference)
    if module not in own_modules:
        own_modules.append(module)
    return variable_of(module, reference, Agent)
