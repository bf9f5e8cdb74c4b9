"""An agent's version as the store keeps it and a page shows it."""

from typing import Any

from traceqa.agents.agent import Agent, definition_of
from traceqa.core.history import AgentVersion
from traceqa.core.settings import Redaction
from traceqa.workspace.cleaning import rewritten
from traceqa.workspace.redaction import redact_text


def version_of(agent: Agent, redaction: Redaction, spec: dict[str, Any] | None = None) -> AgentVersion:
    """The definition is redacted, since it holds the constants that the agent's functions use."""
    definition = rewritten(definition_of(agent), lambda text, _: redact_text(text, redaction))
    return AgentVersion(agent.version, definition, spec)
