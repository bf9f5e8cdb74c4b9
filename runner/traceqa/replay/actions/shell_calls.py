"""The calls of shell tools. Each agent's shell keeps something else from one command to the next."""

import re
import shlex

from traceqa.core.jsonutil import pick, words
from traceqa.replay.actions.answered_call import AnsweredCall
from traceqa.replay.actions.file_calls import patch_command_actions, runs_apply_patch
from traceqa.replay.actions.jobs import BackgroundJobs
from traceqa.replay.actions.keystrokes import BACKGROUND_START_SECONDS, starts_background_job
from traceqa.replay.actions.kinds import AwaitJob, FreshCommand, LastingCommand, Pause, ReplayAction, RestartShell

_CODEX_TOOLS = ("exec_command", "shell", "shell_command", "local_shell", "container.exec", "command_execution")
_OPENHANDS_TOOLS = ("execute_bash", "terminal", "run")
SHELL_TOOLS = frozenset({"Bash", "bash", "run_shell_command", *_CODEX_TOOLS, *_OPENHANDS_TOOLS})

# Anthropic's `bash` tool keeps its shell. In these formats, the tool of that name is mini-swe-agent's or Inspect's.
_FORMATS_WITH_FRESH_BASH = ("harbor", "atif", "mini-swe-agent", "inspect")
_SHELL_PROGRAM = re.compile(r"(?:/[\w/]{0,40}/)?(?:ba|z)?sh")
# How the agents word it. A program's own "timed out" must not match.
_TIMED_OUT = re.compile(
    r"(?:^|\n|\[The )command timed out after (?P<length>[\d. a-z]{1,30})"
    r"|(?:<exception>|\"exception_info\").{0,2000}timed out after (?P<seconds>[\d.]{1,9} s)"
    r"|</command> timed out and has been killed",
    re.I | re.S,
)
_SUCCEEDED = re.compile(r"\s*(?:Exit code:? |<returncode>|\{\s*\"returncode\": ?)0\b")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(milli|ms|m|s)")
_SECONDS_IN = {"milli": 0.001, "ms": 0.001, "m": 60, "s": 1}
_USUAL_TIMEOUT_SECONDS = 30.0  # For a result that does not say how long the agent waited.
_CODEX_YIELD_SECONDS = 10.0
_STILL_RUNNING = re.compile(r"\[The command (?:has no new output|timed out) after")


class ShellCalls:
    """Turns the shell calls of one trace into actions."""

    def __init__(self, trace_format: str, jobs: BackgroundJobs) -> None:
        self._format = trace_format
        self._jobs = jobs

    def actions(self, recorded: AnsweredCall) -> list[ReplayAction]:
        if recorded.tool == "Bash":
            return self._of_claude_code(recorded)
        if recorded.tool in _CODEX_TOOLS:
            return self._of_codex(recorded)
        if recorded.tool in _OPENHANDS_TOOLS or self._is_lasting_bash(recorded):
            return _of_lasting_shell(recorded)
        command = FreshCommand(
            steps=(recorded.step,),
            script=_script(recorded),
            folder=words(pick(recorded.arguments, "workdir", "cwd", "directory", "dir_path")),
            timeout_seconds=recorded.seconds("timeout") or _recorded_timeout(recorded),
        )
        if recorded.is_set("is_background"):
            return self._in_background(recorded, command, BACKGROUND_START_SECONDS)
        return _with_pause(command)

    def _is_lasting_bash(self, recorded: AnsweredCall) -> bool:
        is_fresh = self._format in _FORMATS_WITH_FRESH_BASH or "<returncode>" in recorded.outcome.text[:200]
        return recorded.tool == "bash" and not is_fresh

    def _of_claude_code(self, recorded: AnsweredCall) -> list[ReplayAction]:
        text = recorded.outcome.text
        command = FreshCommand(
            steps=(recorded.step,),
            script=_script(recorded),
            timeout_seconds=recorded.seconds("timeout", per_second=1000) or _recorded_timeout(recorded),
            starts_in_kept_folder=True,
            keeps_folder=not recorded.subagent,
        )
        if recorded.is_set("run_in_background"):
            return self._in_background(recorded, command, BACKGROUND_START_SECONDS)
        if self._jobs.id_in(recorded):  # Claude Code moves a slow command to the background.
            return self._in_background(recorded, command, command.timeout_seconds or _USUAL_TIMEOUT_SECONDS)
        actions = _with_pause(command)
        if "Shell cwd was reset to" in text and not recorded.subagent:
            actions.append(FreshCommand(steps=command.steps, script=":", keeps_folder=True))
        return actions

    def _of_codex(self, recorded: AnsweredCall) -> list[ReplayAction]:
        script = _script(recorded)
        folder = words(pick(recorded.arguments, "workdir", "working_directory"))
        inner_script = _inside_shell_wrapper(script)
        if runs_apply_patch(inner_script):
            return patch_command_actions(recorded, inner_script, folder)
        command = FreshCommand(
            steps=(recorded.step,),
            script=script,
            folder=folder,
            timeout_seconds=recorded.seconds("timeout_ms", per_second=1000) or _recorded_timeout(recorded),
            is_login=recorded.tool in ("exec_command", "shell_command")
            and recorded.arguments.get("login") is not False,
        )
        if self._jobs.id_in(recorded):
            waited = recorded.seconds("yield_time_ms", per_second=1000) or _CODEX_YIELD_SECONDS
            return self._in_background(recorded, command, waited)
        return _with_pause(command)

    def _in_background(self, recorded: AnsweredCall, command: FreshCommand, waited: float) -> list[ReplayAction]:
        job = self._jobs.start(recorded)
        started = command.model_copy(update={"job": job, "timeout_seconds": None, "keeps_folder": False})
        return [started, AwaitJob(steps=command.steps, job=job, seconds=waited)]


def shows_last_command_ended(recorded: AnsweredCall) -> bool:
    """OpenHands leaves a command running after its timeout, and an empty command then waits for it."""
    is_poll = recorded.tool in _OPENHANDS_TOOLS and recorded.arguments.get("command") == ""
    return is_poll and not recorded.is_set("reset") and not _STILL_RUNNING.search(recorded.outcome.text)


def _of_lasting_shell(recorded: AnsweredCall) -> list[ReplayAction]:
    steps = (recorded.step,)
    shell = recorded.subagent or ""
    actions: list[ReplayAction] = []
    if recorded.is_set("reset", "restart"):
        actions.append(RestartShell(steps=steps, shell=shell))
    if recorded.arguments.get("command") in (None, ""):  # It only asks for more output.
        return actions
    if recorded.is_set("is_input") or recorded.arguments["command"] in ("C-c", "C-d", "C-z"):
        raise recorded.not_replayable("which sends keys to a running program")
    timeout = recorded.seconds("timeout") or _recorded_timeout(recorded)
    command = LastingCommand(steps=steps, script=_script(recorded), shell=shell, timeout_seconds=timeout)
    return actions + _with_pause(command)


def _with_pause(command: FreshCommand | LastingCommand) -> list[ReplayAction]:
    if starts_background_job(_inside_shell_wrapper(command.script)):
        return [command, Pause(steps=command.steps, seconds=BACKGROUND_START_SECONDS)]
    return [command]


def _script(recorded: AnsweredCall) -> str:
    command = recorded.arguments.get("command", recorded.arguments.get("cmd"))
    if isinstance(command, str):
        return command
    if recorded.tool in _CODEX_TOOLS and isinstance(command, list) and all(isinstance(word, str) for word in command):
        return shlex.join(command)
    raise recorded.not_replayable("and the call holds no command")


def _inside_shell_wrapper(script: str) -> str:
    """The script that a command such as `bash -lc SCRIPT` runs."""
    if not _SHELL_PROGRAM.match(script):
        return script
    try:
        arguments = shlex.split(script)
    except ValueError:
        return script
    if len(arguments) == 3 and arguments[1] in ("-c", "-lc"):
        return arguments[2]
    return script


def _recorded_timeout(recorded: AnsweredCall) -> float | None:
    """A tool's default limit applies only where the trial met it, since this machine may be slower."""
    text = recorded.outcome.text
    timed_out = _TIMED_OUT.search(text[:4000]) or _TIMED_OUT.search(text[-1000:])
    if not timed_out or _SUCCEEDED.match(text):  # A command that succeeded has only printed those words.
        return None
    length = timed_out["length"] or timed_out["seconds"] or ""
    seconds = sum(float(amount) * _SECONDS_IN[unit] for amount, unit in _DURATION.findall(length.lower()))
    return seconds or _USUAL_TIMEOUT_SECONDS
