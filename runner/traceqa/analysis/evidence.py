"""Checking a quote against the host's own copy of the workspace, and working out its trace, step and line."""

import re
from collections.abc import Collection

from traceqa.agents.schema import Quote
from traceqa.core.mount import workspace_path
from traceqa.core.result import Evidence
from traceqa.core.text import find_quote, one_line, visible
from traceqa.workspace.action_list import ACTIONS_FILE
from traceqa.workspace.contents import Contents
from traceqa.workspace.rebuilt import FILES_FOLDER, steps_by_file
from traceqa.workspace.summary import step_file
from traceqa.workspace.workspace import Workspace

_MIN_QUOTE_LENGTH = 12
_FILE_OF_ONE_STEP = re.compile(r"(?:steps/|screenshots/step_)(\d+)")
# In these files, each step begins with a heading that has its number.
_FILES_OF_MANY_STEPS = ("trajectory_summary.txt", "file_changes.txt", ACTIONS_FILE)
_STEP_HEADING = re.compile(r"^\[(\d{4,})\] ", re.MULTILINE)


class BadEvidence(Exception):
    """A quote does not hold. The message tells the model what to fix."""


def check_quote(cited: Quote, workspace: Workspace, opened_images: Collection[str]) -> Evidence:
    """Raises BadEvidence unless the quote is in its file, or the file is a screenshot that the analyst opened."""
    file = workspace_path(cited.file)
    quote = visible(cited.quote).strip()
    content = workspace.files.get(file)
    if content is None:
        raise BadEvidence(f"{one_line(cited.file)} is not a file in /workspace")
    origin = workspace.origin(file)
    step = _step_of_file(origin.file)

    if origin.file.startswith("screenshots/"):
        if file not in opened_images:
            raise BadEvidence(f"you have not opened {file}, so read it first")
        return Evidence(trace_id=origin.trace_id, file=file, line=None, step=step, quote=quote)

    text = content.decode(errors="replace")
    start = _locate(text, quote, file)
    # In a file about several traces, the line says which one is meant.
    line_start = text.rfind("\n", 0, start) + 1
    line = text[line_start:].partition("\n")[0]
    trace_id = workspace.origin(file, line).trace_id
    if origin.file in _FILES_OF_MANY_STEPS:
        step = _step_at(text, start)
    elif origin.file.startswith(f"{FILES_FOLDER}/"):
        step = _step_that_wrote(quote, origin.file, workspace.files, folder=file.removesuffix(origin.file))
    return Evidence(trace_id=trace_id, file=file, line=text.count("\n", 0, start) + 1, step=step, quote=quote)


def _locate(text: str, quote: str, file: str) -> int:
    """Where the quote starts. A short one would be found almost anywhere, so it must be a whole line."""
    words = quote.split()
    if len(" ".join(words)) >= _MIN_QUOTE_LENGTH:
        span = find_quote(text, quote)
        if not span:
            raise BadEvidence(f"{one_line(quote, 80)!r} is not in {file}, so copy one unbroken passage exactly")
        return span[0]
    start = 0
    for line in text.split("\n"):
        if words and line.split() == words:
            return start
        start += len(line) + 1
    raise BadEvidence(
        f"{quote!r} is too short: quote {_MIN_QUOTE_LENGTH} characters or more, or a whole line of {file}"
    )


def _step_of_file(file: str) -> int | None:
    match = _FILE_OF_ONE_STEP.match(file)
    return int(match[1]) if match else None


def _step_that_wrote(quote: str, file: str, files: Contents, folder: str) -> int | None:
    """Of the steps that touched a rebuilt file, the first that holds the quote.

    A passage that several edits made belongs to the step that brought its newest line. One that no step holds, such as
    a line of the original, belongs to none.
    """
    whole = "".join(quote.split())
    unseen_lines = {"".join(line.split()) for line in quote.split("\n")} - {""}
    newest = None
    for step in steps_by_file(files, folder).get(file, []):
        text = "".join(files.text(folder + step_file(step)).split())
        if whole in text:
            return step
        seen_lines = {line for line in unseen_lines if line in text}
        if seen_lines:
            unseen_lines -= seen_lines
            newest = step
    return newest


def _step_at(text: str, position: int) -> int | None:
    """The step of the last heading at or before the position."""
    step = None
    for heading in _STEP_HEADING.finditer(text):
        if heading.start() > position:
            break
        step = int(heading[1])
    return step
