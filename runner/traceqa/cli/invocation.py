"""What a command line would write to, read leniently so that even a usage error leaves no earlier pass behind."""

import signal
from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.report.files import ReportFiles
from traceqa.report.unfinished import UNFINISHED_REPORTS

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_REPORT_SUFFIXES = (".xml", ".md", ".html")
_REPORT_STARTS = (b"<?xml", b"<testsuite", b"## ", b"<!doctype html")


class Invocation:
    """The command, the store, the run's name and the report files that the arguments name."""

    def __init__(self, arguments: Sequence[str], commands: Collection[str]) -> None:
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        for name in ("store", "name", *UNFINISHED_REPORTS):
            parser.add_argument(f"--{name}", nargs="?")
        self._flags = vars(parser.parse_known_args(arguments)[0])
        self._command = next((argument for argument in arguments if argument in commands), None)
        if {"--help", "-h"}.intersection(arguments):
            self._command = None
        self._starts_a_run = self._command in ("run", "ask") and "--dry-run" not in arguments

    def hold_signals(self) -> None:
        """An interrupt during the slow imports waits until the run is recorded, and `release_signals` is called."""
        if self._starts_a_run:
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def replace_reports(self, why: str) -> None:
        """Overwrite the reports of an earlier command with ones that say why this one has no result."""
        if self._command not in ("run", "gate", "check-tasks"):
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

            with suppress(SetupError), recorded_run(self._flags["store"], sources=(), name=self._flags["name"]):
                raise SetupError(message)


def release_signals() -> None:
    """Deliver the signals that `Invocation.hold_signals` held back."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _may_be_a_report(path: Path) -> bool:
    """In `run --junit $UNSET traces.jsonl` the source is taken for the report, and it must not be overwritten."""
    if path.suffix.lower() in _REPORT_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(100).lstrip().startswith(_REPORT_STARTS)
