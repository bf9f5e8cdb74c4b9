"""The report files that a command was asked for. They never keep what an earlier command wrote.

The command line uses this module before anything slow is imported, so it imports the reports themselves late.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from traceqa.core.errors import SetupError, why_failed
from traceqa.report.unfinished import UNFINISHED_REPORTS

if TYPE_CHECKING:
    from traceqa.insights.gate import GateResult
    from traceqa.store.store import Store

STILL_GOING = "The command was killed, or is still going."


class ReportFiles:
    """The files named by --junit, --markdown and --html."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self._paths = {form: Path(flags[form]) for form in UNFINISHED_REPORTS if flags.get(form)}
        self._has_result = False

    @property
    def has_html(self) -> bool:
        return "html" in self._paths

    @contextmanager
    def pending(self) -> Iterator[None]:
        """Until `write` is called the files say that the gate has no result, and after an error they say why."""
        try:
            self.write_unfinished(STILL_GOING)
            yield
        except BaseException as error:
            if not self._has_result:
                with suppress(SetupError):
                    self.write_unfinished(why_failed(error))
            raise

    def write_unfinished(self, why: str) -> None:
        """A file that cannot be written does not keep the others from being replaced."""
        problems = []
        for form, path in self._paths.items():
            if path.is_fifo() or path.is_char_device():
                continue  # A stream such as /dev/stdout holds no old report, and must get only one.
            try:
                _write(form, path, UNFINISHED_REPORTS[form](why))
            except SetupError as error:
                problems.append(error)
        if problems:
            raise problems[0]

    def write(self, result: "GateResult", store: "Store") -> None:
        if not self._paths:
            return
        from traceqa.report.html import html
        from traceqa.report.junit import junit
        from traceqa.report.markdown import markdown

        render = {
            "junit": lambda: junit(result),
            "markdown": lambda: markdown(result),
            "html": lambda: html(result, store),
        }
        self.write_rendered(render)

    def write_rendered(self, render: Mapping[str, Callable[[], str]]) -> None:
        """`render` has a function for each form that the command offers."""
        for form, path in self._paths.items():
            _write(form, path, render[form]())
        self._has_result = True


def _write(form: str, path: Path, text: str) -> None:
    if path.is_dir():
        raise SetupError(f"{path} is a folder. Give --{form} the name of a file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        with suppress(OSError):
            if path.is_file() and not path.is_symlink():
                path.unlink()  # A read-only report of an earlier run must not be taken for this run's.
        raise SetupError(f"Cannot write the report {path}: {error.strerror}.") from error
