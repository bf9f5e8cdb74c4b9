"""Running the evaluated agent's commands in a task container, in the kind of shell that the agent had."""

import shlex
from pathlib import Path

from traceqa.core.text import one_line
from traceqa.replay.actions.kinds import FreshCommand, LastingCommand, NotReplayable
from traceqa.replay.container import TaskContainer, TaskFileError
from traceqa.replay.errors import CannotRun
from traceqa.sandbox.sandbox import CommandResult

# It is outside the task's own folders, where a grader might count the files.
_STATE = "/dev/shm/.replay"
_CONTROL = f"{_STATE}/control"
_KEPT_FOLDER = f"{_STATE}-folder"
_LONGEST_ARGUMENT_BYTES = 100_000
_CONTROL_SECONDS = 30
# The next command finds this one's exit status in $?. A failure before && does not end a shell that has `set -e`.
_KEEPING_STATUS = '(exit "${{_last_status:-0}}") && :\n{script}\n\n_last_status=$?\n'


class AgentProcesses:
    """The shells and background jobs of one replay. A method that runs a command says whether it timed out."""

    def __init__(self, container: TaskContainer) -> None:
        self._container = container
        self._has_control = False
        self._folders: dict[str, str] = {}
        self._busy_shells: set[str] = set()

    def run_fresh(self, command: FreshCommand, seconds: float) -> bool:
        script = _fresh_script(command)
        if len(script.encode()) > _LONGEST_ARGUMENT_BYTES:
            self._write(f"{_STATE}/script", script)
            script = f"source {_STATE}/script"
        result = self._container.run(script, workdir=command.folder, timeout=seconds)
        return _has_timed_out(result)

    def start_job(self, command: FreshCommand) -> None:
        folder = self._folder_of(f"job {command.job}")
        self._write(f"{folder}/script", _fresh_script(command))
        self._control("start_job", folder, workdir=command.folder)

    def await_job(self, job: str, seconds: float) -> None:
        result = self._control("await_job", self._folder_of(f"job {job}"), seconds=seconds)
        self._container.note_output(result.text)

    def stop_job(self, job: str) -> None:
        self._control("stop", self._folder_of(f"job {job}"))

    def run_lasting(self, command: LastingCommand, seconds: float) -> bool:
        """A command that runs out of time is left running until its shell is needed again."""
        folder = self._folder_of(f"shell {command.shell}")
        if folder in self._busy_shells:
            self._busy_shells.remove(folder)
            self._control("interrupt_shell", folder)
        self._write(f"{folder}/script", _KEEPING_STATUS.format(script=command.script))
        typed = "typed" if command.is_typed else ""
        result = self._control("run_in_shell", folder, typed, self._container.workdir, seconds=seconds)
        if _has_timed_out(result):
            self._busy_shells.add(folder)
            return True
        output, _, ending = result.text.rpartition("\n")
        self._container.note_output(output)
        if ending == "read_input":
            raise NotReplayable.at(command.steps[0], "runs a program that reads from the terminal")
        if result.exit_code is not None and result.exit_code < 128 and ending not in ("finished", "exited"):
            raise CannotRun(f"The agent's shell did not start for step {command.steps[0]}: {one_line(result.text)}")
        return False

    def restart_shell(self, shell: str) -> None:
        folder = self._folder_of(f"shell {shell}")
        self._busy_shells.discard(folder)
        self._control("stop", folder)

    def _folder_of(self, process: str) -> str:
        """A shell's name comes from the trace, so it is not used in a path."""
        return self._folders.setdefault(process, f"{_STATE}/{len(self._folders)}")

    def _control(self, *arguments: str, seconds: float = _CONTROL_SECONDS, workdir: str = "/") -> CommandResult:
        """By default it runs at the root, since a shell or a job can outlive the task's workdir."""
        # The functions are in a file, because an agent's `pkill -f` would match their words in an argument.
        if not self._has_control:
            self._write(_CONTROL, Path(__file__).with_suffix(".bash").read_text())
            self._has_control = True
        return self._container.run(shlex.join(["bash", _CONTROL, *arguments]), workdir=workdir, timeout=seconds)

    def _write(self, path: str, text: str) -> None:
        try:
            self._container.write_file(path, text.encode())
        except TaskFileError as error:
            raise CannotRun(f"A command could not be handed to the task's container: {error}") from error


def _fresh_script(command: FreshCommand) -> str:
    script = command.script
    if command.keeps_folder:  # As in Claude Code, the folder is kept only if the command succeeds.
        script = f"eval {shlex.quote(script)} && builtin pwd -P >| {_KEPT_FOLDER}"
    if command.starts_in_kept_folder:
        script = f'[[ -s {_KEPT_FOLDER} ]] && cd -- "$(< {_KEPT_FOLDER})"\n{script}'
    if command.is_login:
        script = f"exec bash -l -c -- {shlex.quote(script)}"
    return script


def _has_timed_out(result: CommandResult) -> bool:
    return "ran for over" in (result.problem or "")
