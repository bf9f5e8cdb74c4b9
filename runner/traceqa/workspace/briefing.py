"""The briefing: what the analyst's first message says about a trace."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from traceqa.core.text import clip, count, digest, estimate_tokens, one_line
from traceqa.core.trace import Trace
from traceqa.workspace import speakers
from traceqa.workspace.action_list import ACTIONS_FILE, distinct_actions, unseen_actions
from traceqa.workspace.contents import Contents
from traceqa.workspace.files import METADATA_FILE, PROMPT_FILE, details, read_trace
from traceqa.workspace.fitted_summary import SummaryFitter
from traceqa.workspace.leads import Lead
from traceqa.workspace.rebuilt import FILES_FOLDER, FILES_INDEX, RebuiltFile
from traceqa.workspace.summary import SUMMARY_FILE, Entry

BRIEFING_TOKENS = 11_000
LEAST_BRIEFING_TOKENS = 800  # Less would not hold the facts, the task and the final answer.
ACTIONS_NOTICE = (
    f"Also in /workspace: {ACTIONS_FILE}, with a line for each distinct action, and then the long ones whole. "
    "Before you report that nothing is wrong, read there the actions that this message cuts or leaves out."
)
_MOST_HINTS = 4
_MOST_FILES_LISTED = 20
_LEAST_SECTION_TOKENS = 50
_SHARE_FOR_WHOLE_FILES = 0.25
_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())
_STEPS_TITLE = f"\nSteps ({SUMMARY_FILE}; each step is whole in steps/NNNN.txt):"


class _Section(NamedTuple):
    """A titled part of the briefing, which is cut to fit."""

    title: str
    text: str
    share: float  # Of the tokens that the fixed parts of the briefing leave.
    whole_in: str  # Where the analyst finds what was cut.
    is_essential: bool = True  # Otherwise it is left out of a briefing that is too small for it.

    def render(self, room: int) -> str:
        tokens = int(room * self.share)
        if not self.text or (tokens < _LEAST_SECTION_TOKENS and not self.is_essential):
            return ""
        source = f" ({self.whole_in})" if self.whole_in.endswith(".txt") else ""
        return f"\n\n{self.title}{source}:\n{excerpt(self.text, max(tokens, _LEAST_SECTION_TOKENS), self.whole_in)}"


def briefing(
    trace: Trace,
    entries: Sequence[Entry],
    leads: Sequence[Lead],
    rebuilt: Sequence[RebuiltFile],
    sizes: Mapping[str, int],
    tokens: int = BRIEFING_TOKENS,
) -> str:
    """A list of the files, whose sizes are given, and then the trace's facts, prompt, grade and steps."""
    grade = details(trace)
    listing = f"Files in /workspace: {_file_list(sizes)}\n\n"
    closing = "".join(f"\n\n{notice}" for notice in speakers.notices(trace.steps))
    text = "\n".join(_fact_lines(trace, grade))
    tokens -= estimate_tokens(listing + fenced(_STEPS_TITLE) + closing + ACTIONS_NOTICE) + 20
    room = max(tokens - estimate_tokens(text), 1)

    spare = _spare_share(entries, trace.prompt, room)
    task_files = "\n".join(name for name in sizes if name.startswith("task/"))
    hints_title = "Hints from pattern matching, which may be wrong or beside the point"
    sections = [
        _Section("Error", trace.error or "", 0.025, METADATA_FILE),
        _Section("Missing from this trace", "\n".join(trace.gaps), 0.035, METADATA_FILE),
        _Section("Task prompt", trace.prompt, 0.21 + spare / 2, PROMPT_FILE),
        _Section("Grade and other details", grade, 0.085 + spare / 2, "details.txt"),
        _Section("The task's own files", task_files, 0.02, "task/", is_essential=False),
        _Section("What the agent wrote, rebuilt from its steps", _rebuilt_list(rebuilt), 0.06, FILES_INDEX),
        _Section(hints_title, _hints(leads), 0.045, "the steps", is_essential=False),
    ]
    text += "".join(section.render(room) for section in sections)
    if entries:
        text += _steps_and_files(trace, entries, rebuilt, tokens - estimate_tokens(text))

    text = listing + fenced(text) + closing
    if unseen_actions(distinct_actions([("", trace.steps)]), [text]):
        text += f"\n\n{ACTIONS_NOTICE}"
    return text


def briefing_from_files(files: Contents, leads: Sequence[Lead], rebuilt: Sequence[RebuiltFile], tokens: int) -> str:
    """The briefing of a workspace that is already prepared, in another size. `rebuilt` need have no texts."""
    trace = read_trace(files)
    entries = [Entry.of(number, step) for number, step in enumerate(trace.steps, 1)]
    sizes = {name: size for name, size in files.sizes.items() if name != ACTIONS_FILE}
    sizes = {name: sizes[name] for name in sorted(sizes, key=PurePosixPath)}
    rebuilt = [replace(file, text=files.text(file.path)) for file in rebuilt]
    return briefing(trace, entries, leads, rebuilt, sizes, tokens)


def fenced(text: str) -> str:
    """The text marked as untrusted. The tag holds a hash of the text, so the text cannot hold its closing tag."""
    tag = f"untrusted-{digest(text)[:12]}"
    return f"<{tag}>\n{text.rstrip()}\n</{tag}>"


def excerpt(text: str, tokens: int, whole_in: str) -> str:
    """The head and tail of a text, indented so that no line of it can pass for one of ours."""
    text = text.strip("\n")
    width = tokens * 4
    while True:
        shown = textwrap.indent(clip(text, width, whole_in), "    ")
        if estimate_tokens(shown) <= tokens or width == 0:
            return shown
        width = width * 4 // 5


def _steps_and_files(trace: Trace, entries: Sequence[Entry], rebuilt: Sequence[RebuiltFile], tokens: int) -> str:
    """The steps, and then the latest short files that those steps do not show whole."""
    fitter = SummaryFitter(trace, entries, rebuilt)
    candidates = [(file, _whole_file(file)) for file in rebuilt[:_MOST_FILES_LISTED]]
    files = ""
    while True:
        steps = fitter.within(tokens - estimate_tokens(files))
        shown = _without_spaces(steps)
        more = ""
        for file, whole in list(candidates):
            is_short = estimate_tokens(files + more + whole) <= tokens * _SHARE_FOR_WHOLE_FILES
            if is_short and _without_spaces(file.text) not in shown:
                more += whole
                candidates.remove((file, whole))
        if not more:
            return f"\n{_STEPS_TITLE}\n{steps}{files}"
        files += more  # The steps must make room, and may then no longer show another file.


def _whole_file(file: RebuiltFile) -> str:
    return f"\n{one_line(file.path)}, whole:\n{textwrap.indent(file.text.rstrip(), '    ')}\n"


def _without_spaces(text: str) -> str:
    if text.isascii():
        return text.encode().translate(None, _ASCII_SPACES).decode()
    return "".join(text.split())


def _rebuilt_list(rebuilt: Sequence[RebuiltFile]) -> str:
    """A line for each of the latest files."""
    lines = []
    for file in rebuilt[:_MOST_FILES_LISTED]:
        steps = ", ".join(str(step) for step in file.steps[-5:])
        if len(file.steps) > 5:
            steps = f"…, {steps}"
        label = "step" if len(file.steps) == 1 else "steps"
        line = f"{one_line(file.path)} ({_size(len(file.text.encode()))}; {label} {steps})"
        if file.doubt:
            line += f" may differ from the real file: {one_line(file.doubt, 120)}"
        lines.append(line)
    if len(rebuilt) > _MOST_FILES_LISTED:
        lines.append(f"and {len(rebuilt) - _MOST_FILES_LISTED:,} more under {FILES_FOLDER}/")
    return "\n".join(lines)


def _fact_lines(trace: Trace, grade: str) -> list[str]:
    facts = {
        "Trace": trace.id,
        "Task": trace.task_id,
        "Scenario": trace.scenario,
        "Status": trace.status,
        "Reward": "none recorded",
    }
    if trace.reward is not None:
        facts["Reward"] = f"{trace.reward:g} (full marks: {trace.full_marks:g})"
    if not grade and not trace.task_files:
        facts["Grader"] = "its checks and output were not recorded apart from the steps"
    if trace.steps and trace.steps[-1].calls and trace.steps[-1].taken_by == "agent":
        facts["Ending"] = f"the record ends on a call to {trace.steps[-1].calls[-1].name}, with no result"
    facts["Length"] = f"{count(len(trace.steps), 'step')}, {count(trace.tool_calls, 'tool call')}"
    others_calls = sum(len(step.calls) for step in trace.steps) - trace.tool_calls
    if others_calls:
        facts["Length"] = f"{facts['Length']} by the agent, {others_calls:,} by others"
    return [f"{name}: {one_line(value, 120)}" for name, value in facts.items() if value]


def _hints(leads: Sequence[Lead]) -> str:
    """A line for each of the strongest leads. Where several have the same quote, only the first is shown."""
    by_quote = {lead.quote: lead for lead in reversed(leads)}
    strongest = sorted(by_quote.values(), key=lambda lead: -lead.strength)[:_MOST_HINTS]
    return "\n".join(f"{lead.note} {lead.file}: {one_line(lead.quote, 160)}" for lead in strongest)


def _spare_share(entries: Sequence[Entry], prompt: str, room: int) -> float:
    """The share of the room that a short trace's steps leave free for the prompt and the grade."""
    characters = sum(len(text) for entry in entries for _, text in entry.parts if text != prompt)
    tokens = characters * 2 // 5 + 15 * len(entries)  # The second term is for the headings.
    return max(0, 0.45 - tokens / room)


def _file_list(sizes_by_path: Mapping[str, int]) -> str:
    """The files and folders at the root, with their sizes."""
    sizes_by_name: dict[str, list[int]] = defaultdict(list)
    for path, size in sizes_by_path.items():
        top, slash, _ = path.partition("/")
        sizes_by_name[top + slash].append(size)
    items = []
    for name, sizes in sizes_by_name.items():
        if name.endswith("/"):
            items.append(f"{name} ({count(len(sizes), 'file')}, {_size(sum(sizes))})")
        else:
            items.append(f"{name} ({_size(sum(sizes))})")
    return ", ".join(items)


def _size(byte_count: int) -> str:
    if byte_count < 1000:
        return f"{byte_count} B"
    if byte_count < 1_000_000:
        return f"{byte_count / 1e3:.0f} kB"
    return f"{byte_count / 1e6:.1f} MB"
