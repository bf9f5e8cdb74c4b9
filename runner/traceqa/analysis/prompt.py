"""The parts of an analysis's first request, from the most widely shared to the least.

A provider caches a request by its prefix. The system prompt is the same throughout a run, and the briefing for all
the agents on one workspace, so whatever depends on the agent belongs in the question.
"""

import json
import re
from functools import cache
from typing import Any

from pydantic import BaseModel

from traceqa.agents.agent import Agent
from traceqa.agents.builtin import VERIFIER, read_prompt
from traceqa.core.errors import SetupError
from traceqa.core.result import Result
from traceqa.core.text import flatten, one_line, visible
from traceqa.workspace.briefing import excerpt, fenced
from traceqa.workspace.files import read_trace
from traceqa.workspace.workspace import Workspace

_START_OF_SCHEMA_TAG = re.compile(r"<(?=\s*(?:/\s*)?verdict_schema)", re.IGNORECASE)
_HOW_TO_END = "Look into whatever you still need, then call submit_verdict. Its arguments must fit this JSON Schema:"


class ReplayBrief(BaseModel, frozen=True):
    """What a run with --replay tells the analyst. It is the same for every agent on a workspace, and is redacted."""

    check: str
    replay: str
    key: str = ""  # Covers the task and the actions, which decide what the replay's tools answer.


@cache
def system_prompt(is_short: bool) -> str:
    return visible(read_prompt("system_short" if is_short else "system"))


def shown_briefing(workspace: Workspace, tokens: int) -> str:
    return _without_schema_tags(visible(workspace.briefing_within(tokens)))


def replay_section(brief: ReplayBrief, tokens: int) -> str:
    check = excerpt(visible(brief.check), tokens // 2, "the output of `traceqa check-tasks`")
    replay = excerpt(visible(brief.replay), tokens // 2, "the output of `traceqa replay`")
    report = fenced(_without_schema_tags(f"The task's check:\n{check}\nThe replay:\n{replay}"))
    return f"# The task, run again\n{read_prompt('replay').strip()}\n{report}"


def agent_instructions(agent: Agent, workspace: Workspace) -> str:
    """What the agent asks about this workspace."""
    sections = ["# Your question"]
    if agent.description and not agent.query:
        sections.append(one_line(agent.description, 500))
    sections.append(_prompt_for(agent, workspace))
    if agent.query:
        sections.append(f"\n# From the user\n{agent.query}")
    return "\n".join(sections)


def refuting_instructions(first_instructions: str, finding: Result, claim_tokens: int) -> str:
    """What a second analyst is asked about the finding of the first."""
    quotes = [f"{evidence.place}: {evidence.quote}" for evidence in finding.evidence]
    claim = flatten({"verdict": finding.verdict, "evidence": quotes})
    shown_claim = fenced(excerpt(claim, claim_tokens, "the files that it cites"))
    sections = [
        first_instructions,
        f"# A second opinion\n{VERIFIER.prompt}",
        f"The finding that you are to try to refute:\n{shown_claim}",
    ]
    return "\n\n".join(sections)


def question(instructions: str, verdict_schema: dict[str, Any]) -> str:
    """The last block of the first message."""
    # Instructions can quote the trace, through a finding's evidence or a prompt that is a function.
    shown_instructions = _without_schema_tags(visible(instructions))
    schema = _without_schema_tags(json.dumps(verdict_schema, separators=(",", ":")))
    return f"{shown_instructions}\n\n{_HOW_TO_END}\n<verdict_schema>\n{schema}\n</verdict_schema>"


def _prompt_for(agent: Agent, workspace: Workspace) -> str:
    if not callable(agent.prompt):
        return agent.prompt
    trace = read_trace(workspace.files)  # The workspace's copy has had its secrets redacted.
    try:
        return str(agent.prompt(trace))
    except Exception as error:
        raise SetupError(f"The prompt of the agent {agent.name!r} raised {error!r} on {trace.id}.") from error


def _without_schema_tags(text: str) -> str:
    """Escapes the tags as JSON would, so that the first message has only the pair that the host wrote."""
    return _START_OF_SCHEMA_TAG.sub(r"\\u003c", text)
