"""Measuring agents against the review labels of the store, for the command and for the API."""

from collections.abc import Sequence
from pathlib import Path

from traceqa.agents.agent_file import read_agent_tables
from traceqa.core.errors import SetupError
from traceqa.insights.versions import VersionValidation, validate_versions
from traceqa.runs.agent_history import load_history
from traceqa.store.store import Store


def check_without_labels(agents: Sequence[str], run: str | None, field: str | None, column: str) -> None:
    if not agents:
        raise SetupError("Give a file of labels, or name an agent (-a NAME) to measure it on the review labels.")
    if run or field or column != "target":
        raise SetupError("A run, a field and a column go only with a file of labels. Review labels cover every run.")


def check_is_not_an_agent(store: Store, labels: Path) -> None:
    """The first argument is a file, but an agent's name is easily given there."""
    name = str(labels)
    if not labels.exists() and name in store.history.base_agents().values():
        raise SetupError(f'There is no file {name}. To measure that agent, use -a {name}, or agent="{name}" in Python.')


def validate_on_reviews(store: Store, agents: Sequence[str]) -> list[list[VersionValidation]]:
    """The versions of each agent. An agent is given by its name, or by the TOML file that defines it."""
    names = []
    for agent in agents:
        names += list(read_agent_tables(Path(agent))) if agent.lower().endswith(".toml") else [agent]
    validations = []
    for name in dict.fromkeys(names):
        versions = validate_versions(load_history(store, name))
        if not versions:
            raise SetupError(f"The agent {name!r} has no verdicts in this store yet. Run it first.")
        validations.append(versions)
    return validations
