"""Steps as text. In a summary only our own headings start at the margin, so a trace cannot forge a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from traceqa.core.text import clip, flatten, one_line
from traceqa.core.trace import Step
from traceqa.workspace import speakers

SUMMARY_FILE = "trajectory_summary.txt"
_MOST_SCREENSHOTS_IN_HEADING = 4


class Widths(NamedTuple):
    """How many characters a summary keeps of each part of a step."""

    action: int  # For a call, or a turn that has no call.
    message: int  # For whatever else was said or thought.
    result: int  # For what came back.


_FILE_WIDTHS = Widths(8000, 8000, 3000)


def step_file(number: int) -> str:
    return f"steps/{number:04}.txt"


def screenshot_files(number: int, step: Step) -> list[str]:
    """The paths of a step's images. Only those after the first are numbered."""
    paths = []
    for position in range(1, len(step.images) + 1):
        suffix = "" if position == 1 else f"_{position}"
        paths.append(f"screenshots/step_{number:04}{suffix}.png")
    return paths


@dataclass(frozen=True)
class Entry:
    """One step, laid out as a heading and labelled parts."""

    number: int
    role: str
    title: str
    is_error: bool
    parts: list[tuple[str, str]]  # Each part's label and text.
    screenshots: list[str]
    has_calls: bool

    @classmethod
    def of(cls, number: int, step: Step) -> Self:
        return cls(
            number=number,
            role=step.role,
            title=speakers.title(step),
            is_error=step.is_error or step.role == "error",
            parts=_parts(step),
            screenshots=screenshot_files(number, step),
            has_calls=bool(step.calls),
        )

    @cached_property
    def heading(self) -> str:
        words = [f"[{self.number:04}] {self.title}"]
        if self.is_error:
            words.append("ERROR")
        words += self.screenshots[:_MOST_SCREENSHOTS_IN_HEADING]
        if not self.parts and not self.screenshots:
            words.append("(empty)")
        return " ".join(words)

    def whole(self) -> str:
        """The text of the step's own file."""
        lines = [self.heading]
        for label, text in self.parts:
            if label:
                lines.append(f"{label}:")
            lines.append(text)
        return "\n".join(lines) + "\n"

    def brief(self, widths: Widths, prompt: str | None = None) -> str:
        """The step in a summary. A message that only repeats `prompt` is not shown again."""
        lines = [self.heading]
        for label, text in self.parts:
            if label:
                lines.append(f"  {label}:")
            if self.role == "user" and text == prompt:
                shown = "(the task prompt)"
            else:
                shown = clip(text, getattr(widths, self.width_name(label)), step_file(self.number))
            lines += [f"    {line}" if line else "" for line in shown.strip("\n").splitlines()]
        return "\n".join(lines) + "\n"

    def width_name(self, label: str) -> str:
        """The field of `Widths` that applies to the part with this label."""
        if label.startswith("calls ") or (label == "says" and not self.has_calls):
            return "action"
        if self.role in ("tool", "event"):
            return "result"
        return "message"


def _parts(step: Step) -> list[tuple[str, str]]:
    parts = []
    if step.reasoning.strip():
        parts.append(("thinks", step.reasoning))
    if step.text.strip():
        label = "says" if step.role == "agent" else ""
        parts.append((label, step.text))
    for call in step.calls:
        arguments = "" if call.arguments is None else flatten(call.arguments)
        parts.append((f"calls {one_line(call.name, 80)}", arguments))
    return parts


def summary(entries: Sequence[Entry]) -> str:
    """The text of SUMMARY_FILE."""
    return "".join(entry.brief(_FILE_WIDTHS) for entry in entries)
