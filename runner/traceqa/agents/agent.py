"""A QA agent: a question, the shape of its answer, and which answers are findings."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any, Literal

from pydantic import BaseModel, Field

from traceqa.agents.schema import verdict_schema
from traceqa.agents.source_code import source_of
from traceqa.core.errors import SetupError
from traceqa.core.text import digest
from traceqa.core.trace import ALL_DATA, Data, Trace

_VERSION_LENGTH = 10
_COMMON_FIELDS = ("explanation", "confidence", "evidence")
_DEFAULTS = {"description": "", "otherwise": "clean", "needs_actions": True, "scope": "trace", "data": list(ALL_DATA)}


# The verdict of an agent that names no fields. A docstring here would be sent to the model, and change the cache keys.
class Answer(BaseModel):
    answer: str = Field(min_length=1, description="The answer itself, direct and short.")


@dataclass(frozen=True, kw_only=True)
class Agent:
    """A question to put to traces. Limits that are left out come from the settings."""

    name: str
    prompt: str | Callable[[Trace], str]
    returns: type[BaseModel] = Answer
    flag: str | Callable[[Any], bool] | None = None
    """The boolean field that means a finding, or a function of the verdict. With none, the outcome is `answered`."""
    otherwise: Literal["clean", "answered"] = "clean"
    """The outcome when the flag is not raised."""
    description: str = ""
    query: str | None = None
    """What to focus on."""
    applies: Callable[[Trace], bool] | None = None
    """Traces for which this is false are `skipped`. Its docstring is given as the reason."""
    needs_actions: bool = True
    """Whether a trace in which the agent never ran is `skipped`."""
    scope: Literal["trace", "task"] = "trace"
    model: str | None = None
    data: Sequence[Data] | None = None
    max_turns: int | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        problem = self._problem()
        if problem:
            raise SetupError(f"The agent {self.name!r} cannot be used: {problem}.")

    def _problem(self) -> str | None:
        if not isinstance(self.name, str) or not re.fullmatch(r"[\w-]{1,64}", self.name):
            return "its name must be up to 64 letters, digits, dashes and underscores"
        has_text_prompt = isinstance(self.prompt, str) and self.prompt.strip()
        if not has_text_prompt and not callable(self.prompt):
            return "its prompt must be text, or a function from a trace to text"
        if not (isinstance(self.returns, type) and issubclass(self.returns, BaseModel)):
            return "`returns` must be a pydantic model"
        try:
            fields = self.schema["properties"]
        except ValueError as error:
            return str(error)
        if not (self.flag is None or callable(self.flag) or fields.get(self.flag, {}).get("type") == "boolean"):
            return f"its flag, {self.flag!r}, must name a boolean field of {self.returns.__name__}"
        if self.scope not in ("trace", "task") or self.otherwise not in ("clean", "answered"):
            return '`scope` must be "trace" or "task", and `otherwise` must be "clean" or "answered"'
        if self.scope == "task" and callable(self.prompt):
            return "it is given many traces at once, so its prompt must be text"
        if self.data is not None and (not self.data or not set(self.data).issubset(ALL_DATA)):
            return f"`data` must be a list of some of {', '.join(ALL_DATA)}"
        if any(limit is not None and limit <= 0 for limit in (self.max_turns, self.max_seconds)):
            return "its limits must be above 0"
        return None

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The input of `submit_verdict`."""
        return verdict_schema(self.returns)

    @cached_property
    def _definition(self) -> dict[str, Any]:
        data = [name for name in ALL_DATA if self.data is None or name in self.data]
        own_fields = {name: field for name, field in self.schema["properties"].items() if name not in _COMMON_FIELDS}
        parts = {
            "description": self.description,
            "prompt": _as_text(self.prompt),
            "query": self.query,
            "fields": own_fields,
            "flag": _as_text(self.flag),
            "otherwise": self.otherwise,
            "applies": _as_text(self.applies),
            "applies_to": self.applies.__doc__ if isinstance(self.applies, FunctionType) else None,
            "needs_actions": self.needs_actions,
            "scope": self.scope,
            "model": self.model,
            "data": data,
            "max_turns": self.max_turns,
            "max_seconds": self.max_seconds and float(self.max_seconds),
        }
        # Defaults are left out, so that a later release can add an argument without changing any version.
        return {name: part for name, part in parts.items() if part != _DEFAULTS.get(name)}

    @cached_property
    def version(self) -> str:
        """A short digest of the definition."""
        return digest(json.dumps(self._definition))[:_VERSION_LENGTH]

    def outcome(self, verdict: BaseModel) -> Literal["flagged", "clean", "answered"]:
        if self.flag is None:
            return "answered"
        try:
            raised = self.flag(verdict) if callable(self.flag) else getattr(verdict, self.flag)
        except Exception as error:
            raise SetupError(f"The flag of the agent {self.name!r} raised {error!r}.") from error
        return "flagged" if raised else self.otherwise


def definition_of(agent: Agent) -> dict[str, Any]:
    """All that defines the agent but its name, as JSON data."""
    return agent._definition


def _as_text(part: str | Callable[..., Any] | None) -> str | None:
    return source_of(part) if callable(part) else part
