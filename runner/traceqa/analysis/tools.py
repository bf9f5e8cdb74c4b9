"""Running the analyst's calls of the tools that investigate. The file tools all execute in the sandbox."""

import re
from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from traceqa.analysis.replay_tools import ReplayRefused, ReplayTools
from traceqa.analysis.tool_definitions import (
    ENDING_TOOLS,
    REPLAY_TOOLS,
    Bash,
    Glob,
    GradeWithout,
    Grep,
    List,
    Read,
    RunInReplay,
    investigating_tools,
)
from traceqa.analysis.tool_output import fitted_output, fitted_page
from traceqa.core.errors import UnreadableError, explain
from traceqa.core.images import scaled
from traceqa.core.mount import MOUNT, workspace_path
from traceqa.core.text import estimate_tokens, visible
from traceqa.models.deadline import Deadline
from traceqa.models.model import ToolCall, ToolResult
from traceqa.sandbox.sandbox import CommandResult, Sandbox
from traceqa.workspace.action_list import ACTIONS_FILE

_MAX_CHARACTERS_PER_TURN = 100_000
_MOST_RESULT_TOKENS = 22_500  # The sandbox's limit on output, if all of it tokenises badly.
_LEAST_TURN_TOKENS = 300  # Enough for one line of the list of actions.
_LEAST_RESULT_TOKENS = 100
_KILLED_EXIT_CODES = (-9, 137)  # SIGKILL, as the process itself and as a shell report it.

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_MAX_IMAGES = 20  # They stay in the history, and past 20 the API allows only smaller ones.
_TYPICAL_IMAGE_TOKENS = 1600
_MAX_IMAGE_FILE_BYTES = 64 * 1024 * 1024
_MAX_SHOWN_IMAGE_SIDE = 1568
_MAX_SHOWN_IMAGE_BYTES = 700_000

_RIPGREP = ("rg", "--no-config", "--hidden", "--no-ignore", "--sort=path")
_MAX_LINE_WIDTH = 600
_LONG_LINE_MARKS = (b" [... omitted end of long line]", b" more match")
_REGEX_SYNTAX = re.compile(r"[\\.+*?()|\[\]{}^$]")
# A search of the whole workspace skips these, because they are images or only repeat the steps.
_NOT_SEARCHED = ("trajectory.json", "trajectory_summary.txt", "*.png", f"/{ACTIONS_FILE}", f"/runs/*/{ACTIONS_FILE}")


class Tools:
    """Runs one analysis's calls, and remembers what they showed. A model that has no sandbox must make none."""

    def __init__(self, sandbox: Sandbox | None, deadline: Deadline, replay: ReplayTools | None = None) -> None:
        self._sandbox = sandbox
        self._deadline = deadline
        self._replay = replay
        self._argument_models = investigating_tools(is_replaying=replay is not None)
        self.opened_images: list[str] = []
        self.shown_texts: list[str] = []

    @property
    def unenforced_limits(self) -> list[str]:
        return self._sandbox.unenforced_limits if self._sandbox else []

    def run(self, calls: Sequence[ToolCall], tokens: int) -> list[ToolResult]:
        """The results take about `tokens` together at most. The first call is run however few that is."""
        results = []
        characters = 0
        tokens = max(tokens, _LEAST_TURN_TOKENS)
        for call in calls:
            is_full = characters > _MAX_CHARACTERS_PER_TURN or tokens < _LEAST_RESULT_TOKENS
            if is_full or self._deadline.seconds_left < 0:
                result = ToolResult(call, "Not run: this turn has used up its output or its time.", is_error=True)
            else:
                result = self._run_call(call, min(tokens, _MOST_RESULT_TOKENS))
            characters += len(result.text)
            tokens -= estimate_tokens(result.text)
            if result.image:
                tokens -= _TYPICAL_IMAGE_TOKENS
            results.append(result)
            if call.name not in REPLAY_TOOLS:  # What the task prints must not count as actions that were shown.
                self.shown_texts.append(result.text)
        return results

    def _run_call(self, call: ToolCall, tokens: int) -> ToolResult:
        sandbox = self._sandbox
        assert sandbox
        if call.name not in self._argument_models:
            names = ", ".join([*self._argument_models, *ENDING_TOOLS])
            return ToolResult(call, f"There is no such tool. Use {names}.", is_error=True)
        if not isinstance(call.input, dict):
            return ToolResult(call, "Bad arguments: they must be one valid JSON object.", is_error=True)
        try:
            arguments = _parse_arguments(call, self._argument_models[call.name])
        except ValidationError as error:
            return ToolResult(call, f"Bad arguments: {explain(error)}.", is_error=True)
        if isinstance(arguments, RunInReplay | GradeWithout):
            return self._run_replay_call(call, arguments, tokens)

        with self._deadline.paused():
            sandbox.wait_until_ready()  # The first call that can run starts the container.
        match arguments:
            case Read(path=path) if path.lower().endswith(_IMAGE_SUFFIXES):
                return self._open_image(call, sandbox, path)
            case Read(path=path, offset=offset, limit=limit, column=column):
                page = sandbox.read_lines(path, max(offset, 1), limit, column)
                return _with_ending(call, page, fitted_page(page.output, column, tokens))
            case Bash(command=command):
                return _tool_result(call, sandbox.run("bash", "-c", command), tokens)
            case Grep():
                return _search_result(call, _grep(sandbox, arguments), tokens, if_nothing="No matches.")
            case List(path=path):
                return _tool_result(call, sandbox.list_folder(path or "."), tokens)
            case Glob(pattern=pattern):
                found = sandbox.run(*_RIPGREP, "--files", f"--glob={workspace_path(pattern)}")
                return _search_result(call, found, tokens, if_nothing="No files match.")
        raise AssertionError(arguments)

    def _run_replay_call(self, call: ToolCall, arguments: RunInReplay | GradeWithout, tokens: int) -> ToolResult:
        assert self._replay
        try:
            if isinstance(arguments, RunInReplay):
                return _tool_result(call, self._replay.run(arguments.command), tokens)
            return ToolResult(call, fitted_output(self._replay.grade_without(arguments.steps), tokens))
        except ReplayRefused as refusal:
            return ToolResult(call, fitted_output(f"Not run. {refusal}", tokens), is_error=True)

    def _open_image(self, call: ToolCall, sandbox: Sandbox, path: str) -> ToolResult:
        if len(self.opened_images) >= _MAX_IMAGES:
            text = f"Not opened: an analysis may look at {_MAX_IMAGES} images, and you have."
            return ToolResult(call, text, is_error=True)
        file = sandbox.read_bytes(path, _MAX_IMAGE_FILE_BYTES)
        if file.exit_code != 0:
            return _tool_result(
                call, CommandResult(file.output[:1000], file.exit_code, file.problem), _LEAST_TURN_TOKENS
            )
        try:
            image, media_type, (width, height) = scaled(file.output, _MAX_SHOWN_IMAGE_SIDE, _MAX_SHOWN_IMAGE_BYTES)
        except UnreadableError as error:
            return ToolResult(call, f"Not opened: {error}.", is_error=True)
        self.opened_images.append(workspace_path(path))
        size = f"{width}x{height} pixels"
        if max(width, height) > _MAX_SHOWN_IMAGE_SIDE:
            size += ", shown smaller"
        return ToolResult(call, f"{visible(path)} ({size})", image=image, media_type=media_type)


def _parse_arguments(call: ToolCall, model: type[BaseModel]) -> BaseModel:
    # Models send null for an argument that they mean to leave out.
    given = {name: value for name, value in call.input.items() if value is not None}
    return model.model_validate(given)


def _grep(sandbox: Sandbox, grep: Grep) -> CommandResult:
    searches_everywhere = workspace_path(grep.path) == MOUNT
    paths = [] if searches_everywhere else ["--", grep.path]
    command = [*_RIPGREP, "--with-filename", "--line-number", "--text", "--max-columns-preview"]
    command.append(f"--context={grep.context}")
    if grep.ignore_case:
        command.append("--ignore-case")
    if grep.glob:
        command.append(f"--glob={grep.glob}")
    elif searches_everywhere:
        command += [f"--glob=!{pattern}" for pattern in _NOT_SEARCHED]
    pattern = grep.pattern
    if grep.fixed_strings:
        # It is escaped here, and not by ripgrep's own option, because it may become part of a longer regex below.
        pattern = _REGEX_SYNTAX.sub(r"\\\g<0>", pattern)

    result = sandbox.run(*command, f"--max-columns={_MAX_LINE_WIDTH}", f"--regexp={pattern}", *paths)
    if result.exit_code != 0 or not any(mark in result.output for mark in _LONG_LINE_MARKS):
        return result
    # The start of a long line rarely shows the match, so show what surrounds the match instead.
    window = f"--regexp=(?-u:.){{0,200}}(?:{pattern})(?-u:.){{0,200}}"
    around = sandbox.run(*command, "--only-matching", f"--max-columns={_MAX_LINE_WIDTH * 2}", window, *paths)
    if around.exit_code != 0:
        return result
    return CommandResult(around.output + b"[... long lines are cut to the text around each match ...]", exit_code=0)


def _search_result(call: ToolCall, result: CommandResult, tokens: int, if_nothing: str) -> ToolResult:
    """Finding nothing is no error, although ripgrep then exits with 1."""
    if result.exit_code == 1 and not result.output:
        return ToolResult(call, if_nothing)
    return _tool_result(call, result, tokens)


def _tool_result(call: ToolCall, result: CommandResult, tokens: int) -> ToolResult:
    return _with_ending(call, result, fitted_output(result.text, tokens))


def _with_ending(call: ToolCall, result: CommandResult, output: str) -> ToolResult:
    text = output.rstrip("\n")
    note = _note_on_ending(call, result)
    if note:
        text = f"{text}\n[{note}]".lstrip("\n")
    return ToolResult(call, text or "(no output)", is_error=result.exit_code != 0)


def _note_on_ending(call: ToolCall, result: CommandResult) -> str | None:
    if result.exit_code in _KILLED_EXIT_CODES:
        return "The command was killed, probably for using too much memory."
    if result.problem:
        return result.problem
    if result.exit_code and call.name in ("bash", "run_in_replay"):
        return f"Exit code {result.exit_code}."
    return None
