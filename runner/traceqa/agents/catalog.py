"""Finding agents by name."""

from collections.abc import Sequence
from dataclasses import replace

from traceqa.agents.agent import Agent
from traceqa.agents.builtin import BUILTIN, STANDARD
from traceqa.errors import SetupError
from traceqa.settings import Settings


def catalog(settings: Settings) -> dict[str, Agent]:
    return dict(BUILTIN)


def choose(wanted: Sequence[str | Agent], settings: Settings, query: str | None = None) -> list[Agent]:
    """The agents asked for, or else the standard ones."""
    known = catalog(settings)
    chosen: dict[str, Agent] = {}
    for item in wanted or [agent.name for agent in STANDARD]:
        for agent in [item] if isinstance(item, Agent) else [_named(name.strip(), known) for name in item.split(",")]:
            if chosen.setdefault(agent.name, agent) != agent:
                raise SetupError(f"Two different agents are named {agent.name!r}. Rename one.")
    agents = [replace(agent, query=query.strip()) if query else agent for agent in chosen.values()]
    if any(agent.prompt == BUILTIN["ask"].prompt and not agent.query for agent in agents):
        raise SetupError("The agent `ask` needs a question. Use `traceqa ask QUESTION SOURCE`, or give a query.")
    return agents


def _named(name: str, known: dict[str, Agent]) -> Agent:
    if agent := known.get(name) or known.get(name.lower().replace("-", "_")):
        return agent
    raise SetupError(f"There is no agent named {name!r}. The agents are: {', '.join(known)}.")
