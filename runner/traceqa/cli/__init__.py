"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import os
import sys

import typer

from traceqa.cli import (
    analyse,
    check_tasks,
    compare,
    filtering,
    gating,
    inspect,
    maintenance,
    patterns,
    replay,
    results,
    reviews,
    serve,
    tasks,
    trend,
    validate,
)
from traceqa.cli.invocation import Invocation
from traceqa.core.errors import SetupError, TraceqaError
from traceqa.core.text import visible
from traceqa.core.version import __version__
from traceqa.report.files import STILL_GOING

_EXIT_WRONG_SETUP = 2
_EXIT_INCOMPLETE = 3
_EXIT_CLOSED_PIPE = 141  # What a shell reports for a process that SIGPIPE ended.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_THREAD_SWITCH_SECONDS = 0.001

app = typer.Typer(
    help="Audit AI agent traces with a sandboxed model, and gate releases on the verdicts.",
    epilog="Exit codes: 0 done or passed, 1 the gate failed, 2 wrong usage or set-up, 3 incomplete.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
_COMMANDS = (
    analyse.run,
    analyse.ask,
    inspect.ls,
    inspect.prepare,
    inspect.shell,
    results.runs,
    results.results,
    results.show,
    reviews.review,
    reviews.reviews,
    gating.gate,
    validate.validate,
    compare.compare,
    tasks.tasks,
    filtering.filter,
    trend.trend,
    patterns.patterns,
    check_tasks.check_tasks,
    replay.replay,
    serve.serve,
    maintenance.agents,
    maintenance.doctor,
    maintenance.prune,
)
for command in _COMMANDS:
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"traceqa {__version__}")
        raise typer.Exit


@app.callback()
def _root(version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version.")) -> None:
    pass


def main() -> None:
    """Run the command, and turn every failure into a message and an exit code."""
    try:
        _run_command()
    except SystemExit as ending:
        # Both Typer and Rich answer a closed pipe with 1, which would read as a failed gate.
        if isinstance(ending.__context__, BrokenPipeError):
            sys.exit(_EXIT_CLOSED_PIPE)
        raise
    except SetupError as error:
        _fail(str(error), _EXIT_WRONG_SETUP)
    except TraceqaError as error:
        _fail(str(error), _EXIT_INCOMPLETE)
    except OSError as error:
        message = str(error.strerror or error)
        if error.filename:
            message += f": {error.filename}"
        _fail(f"{message}.", _EXIT_WRONG_SETUP)
    except Exception as error:  # Python's own exit code, 1, would read as a failed gate.
        if os.environ.get("TRACEQA_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        message = f"traceqa has a bug: {error!r}. Please report it, with the output of a run with TRACEQA_DEBUG=1."
        _fail(message, _EXIT_INCOMPLETE)


def _tune_interpreter() -> None:
    # Imports and loaded results make many lasting objects, which Python's default would search again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Python would also search them all several times as it exits.
    atexit.register(gc.freeze)
    # While traces are being read, an analysis waits this long for the GIL after each system call. The default is 5 ms.
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)


def _run_command() -> None:
    _tune_interpreter()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A trace may hold characters that the locale cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    invocation = Invocation(sys.argv[1:], [command.__name__.replace("_", "-") for command in _COMMANDS])
    invocation.hold_signals()
    # The old reports go before the slow imports, since the process may be killed at any time.
    invocation.replace_reports(STILL_GOING)
    try:
        app(prog_name="traceqa")
    except SystemExit as ending:
        # Typer exits while it handles a usage error, whose class it does not make public.
        format_message = getattr(ending.__context__, "format_message", None)
        if format_message:
            invocation.record_usage_error(format_message())
        raise


def _fail(message: str, code: int) -> None:
    print(f"Error: {visible(message)}", file=sys.stderr)
    sys.exit(code)
