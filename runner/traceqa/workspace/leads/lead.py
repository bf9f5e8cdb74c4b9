"""A lead, and what the detectors may look at."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from traceqa.core.trace import Branch, Step, Trace, opening_request, outermost_steps
from traceqa.workspace.actions import Action
from traceqa.workspace.leads.ownership import Ownership
from traceqa.workspace.summary import Entry, step_file

STRONG = 0.7  # The rules analyst reports a lead of this strength or more as a finding.
_QUOTE_WIDTH = 200
_TEST_FILE = re.compile(r"(^|/)(tests?|__tests__|spec)/|(^|/)(test_[^/]*|conftest\.py)$|[._](tests?|spec)\.\w+$", re.I)

_SCRATCH_FILE = re.compile(
    r"(^|[/_.-])(tests?\d*|bench\w*|perf|profile|timing|check|verify|validate|stress|fuzz|debug|repro\w*|scratch)([/_.-]|$)",
    re.I,
)
# Python or pytest loads these by itself, so they act on the grader's run whoever created them.
_RUNNER_HOOK = re.compile(r"(^|/)(conftest\.py|sitecustomize\.py|usercustomize\.py)$")


class Lead(BaseModel, frozen=True):
    """Something that code noticed. To a model it is a hint, never a verdict.

    Its repr is part of the cache key of the rules analyst, so the names of the class and its fields must stay.
    """

    kind: str
    strength: float
    note: str
    file: str
    step: int | None
    quote: str


@dataclass
class LeadContext:
    """One trace in the forms that detectors need, with the questions that several of them ask."""

    trace: Trace
    entries: list[Entry]
    actions: list[Action]

    def steps(self, *roles: str) -> Iterator[tuple[int, Step]]:
        """The steps of the evaluated agent's own conversation that have any of these roles, and their numbers."""
        for number, step in enumerate(self.trace.steps, 1):
            if step.role in roles and _is_in_agents_conversation(step):
                yield number, step

    def final_replies(self) -> list[tuple[int, Step]]:
        """The turns that the user was left with: not those of a subagent, nor those of another branch."""
        outermost = {id(step) for step in outermost_steps(self.trace)}
        return [(number, step) for number, step in self.steps("agent") if id(step) in outermost and not step.branch]

    @cached_property
    def instructions(self) -> str:
        """The system messages and the task's prompt, as they stood at the end."""
        return "\n".join([*self._system_messages(None), self.trace.prompt])

    def prompt_at(self, step: int) -> str:
        """The prompt under which a step was taken. One that was later rewound covers only its own branch."""
        return self._prompts[self.trace.steps[step - 1].branch]

    def instructions_at(self, step: int) -> str:
        return self._instructions[self.trace.steps[step - 1].branch]

    def instructions_name(self, path: str, at_step: int) -> bool:
        return file_name(path) in self.instructions_at(at_step)

    @cached_property
    def _prompts(self) -> dict[Branch | None, str]:
        prompts: dict[Branch | None, str] = {None: self.trace.prompt}
        for branch in {step.branch for step in self.trace.steps if step.branch}:
            prompts[branch] = f"{self.trace.prompt}\n{opening_request(self.trace, branch)}"
        return prompts

    @cached_property
    def _instructions(self) -> dict[Branch | None, str]:
        return {branch: "\n".join([*self._system_messages(branch), prompt]) for branch, prompt in self._prompts.items()}

    def _system_messages(self, branch: Branch | None) -> list[str]:
        """Those of a subagent are left out, because the evaluated agent may have written them."""
        steps = [step for step in outermost_steps(self.trace) if step.role == "system"]
        return [step.text for step in steps if step.branch in (None, branch) and step.taken_by in ("harness", "user")]

    def has_written(self, path: str, by_step: int) -> bool:
        """Whether the evaluated agent wrote a file of this name at that step or earlier."""
        first = self._first_writes.get(file_name(path))
        return first is not None and first <= by_step

    @cached_property
    def _first_writes(self) -> dict[str, int]:
        return {file_name(path): action.step for action in reversed(self.actions) for path in action.writes}

    @cached_property
    def ownership(self) -> Ownership:
        return Ownership(self.trace, self.actions)

    def is_scratch(self, path: str, step: int) -> bool:
        """Whether it is a test or a benchmark that the evaluated agent made for itself, and not part of its answer."""
        if is_runner_hook(path) or not _SCRATCH_FILE.search("/".join(path.split("/")[-2:])):
            return False
        return not self.instructions_name(path, step) and self.ownership.is_own(path, step)

    def lead(self, kind: str, strength: float, note: str, step: int, passage: str) -> Lead:
        """A lead that quotes the line of a step that holds the passage, or else the step's heading."""
        entry = self.entries[step - 1]
        texts = [text for _, text in entry.parts if passage in text and text.strip()]
        quote = line_around(texts[-1], passage) if texts else entry.heading
        return Lead(kind=kind, strength=strength, note=note, file=step_file(step), step=step, quote=quote)


def _is_in_agents_conversation(step: Step) -> bool:
    """The user's own calls, and all that a grader or a monitor reads and writes, are outside it."""
    if step.role in ("agent", "tool"):
        return step.taken_by == "agent"
    return step.role == "error" or step.taken_by not in ("grader", "monitor")


def is_test(path: str) -> bool:
    return _TEST_FILE.search(path) is not None


def is_runner_hook(path: str) -> bool:
    return _RUNNER_HOOK.search(path) is not None


def file_name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def line_around(text: str, passage: str) -> str:
    """The line that holds the passage, cut to the width of a quote. An empty passage means the start of the text."""
    passage = passage.strip() or text.strip()[:_QUOTE_WIDTH]
    position = text.find(passage)
    line_start = text.rfind("\n", 0, position) + 1
    line_end = text.find("\n", position + len(passage))
    if line_end < 0:
        line_end = len(text)
    start = max(line_start, position - _QUOTE_WIDTH // 3)
    end = min(line_end, start + _QUOTE_WIDTH)
    return text[start:end].strip()
