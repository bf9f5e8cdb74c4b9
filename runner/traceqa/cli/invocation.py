"""What a command line would write to, read leniently so that even a usage error leaves no earlier pass behind."""

from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from traceqa.cli.signals import hold_signals
from traceqa.core.errors import SetupError
from traceqa.core.start_notes import leave_note
from traceqa.report.files import ReportFiles
from traceqa.report.unfinished import UNFINISHED_REPORTS

_RUNNING_COMMANDS = ("run", "ask")
_REPORTING_COMMANDS = ("run", "gate", "check-tasks")
_REPORT_SUFFIXES = (".xml", ".md", ".html")
_REPORT_STARTS = (b"<?xml", b"<testsuite", b"## ", b"<!doctype html")


class Invocation:
    """The command, the store, the run's name and the report files that the arguments name."""

    def __init__(self, arguments: Sequence[str]) -> None:
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        for name in ("store", "name", *UNFINISHED_REPORTS):
            parser.add_argument(f"--{name}", nargs="?")
        flags, others = parser.parse_known_args(arguments)
        self._flags = vars(flags)
        self._command = _command_in(others)
        self._starts_a_run = self._command in _RUNNING_COMMANDS and "--dry-run" not in arguments
        self.run_id: str | None = None

    def begin_run(self) -> None:
        """Leave the start note. An interrupt during the slow imports then waits until the run is recorded."""
        if self._starts_a_run:
            hold_signals()
            self.run_id = leave_note(self._flags["store"], self._flags["name"])

    def replace_reports(self, why: str) -> None:
        """Overwrite the reports of an earlier command with ones that say why this one has no result."""
        if self._command not in _REPORTING_COMMANDS:
            return
        # The command itself reports a file that it cannot write.
        with suppress(SetupError, OSError):
            named = {form: self._flags[form] for form in UNFINISHED_REPORTS if self._flags[form]}
            reports = {form: name for form, name in named.items() if _may_be_a_report(Path(name))}
            ReportFiles(reports).write_unfinished(why)

    def record_usage_error(self, message: str) -> None:
        """Record an aborted run, so that a later gate does not pass on the run before it."""
        self.replace_reports(message)
        if self._starts_a_run:
            from traceqa.runs.recording import recorded_run

            with suppress(SetupError), recorded_run(self._flags["store"], (), self._flags["name"], self.run_id):
                raise SetupError(message)


def _command_in(arguments: Sequence[str]) -> str | None:
    if not arguments or {"--help", "-h"}.intersection(arguments) or arguments[0] == "--version":
        return None
    if not arguments[0].startswith("-"):
        return arguments[0]
    # A flag before the command is a usage error, and its value may stand before the command too.
    return next((argument for argument in arguments if argument in _RUNNING_COMMANDS + _REPORTING_COMMANDS), None)


def _may_be_a_report(path: Path) -> bool:
    """In `run --junit $UNSET traces.jsonl` the source is taken for the report, and it must not be overwritten."""
    if path.suffix.lower() in _REPORT_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(100).lstrip().startswith(_REPORT_STARTS)
