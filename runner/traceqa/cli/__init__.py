"""The command line. It imports little, so that a run leaves its mark before it can be killed."""

import atexit
import gc
import io
import os
import sys

from traceqa.cli.invocation import Invocation
from traceqa.cli.signals import stopping_cleanly
from traceqa.core.errors import SetupError, TraceqaError
from traceqa.core.text import visible
from traceqa.report.files import STILL_GOING

_EXIT_WRONG_SETUP = 2
_EXIT_INCOMPLETE = 3
_EXIT_INTERRUPTED = 130  # As Typer answers Ctrl-C within a command.
_EXIT_CLOSED_PIPE = 141  # What a shell reports for a process that SIGPIPE ended.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_THREAD_SWITCH_SECONDS = 0.001


def main() -> None:
    """Run the command, and turn every failure into a message and an exit code."""
    try:
        with stopping_cleanly():
            _run_command()
    except SystemExit as ending:
        # Both Typer and Rich answer a closed pipe with 1, which would read as a failed gate.
        if isinstance(ending.__context__, BrokenPipeError):
            sys.exit(_EXIT_CLOSED_PIPE)
        raise
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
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
    _restart_if_file_names_are_ascii()
    _tune_interpreter()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A trace may hold characters that the locale cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    invocation = Invocation(sys.argv[1:])
    # The earlier run and its reports are replaced before the slow imports, since the process may be killed at any time.
    invocation.begin_run()
    invocation.replace_reports(STILL_GOING)
    from traceqa.cli.commands import app

    try:
        app(prog_name="traceqa", obj=invocation.run_id)
    except SystemExit as ending:
        # Typer exits while it handles a usage error, whose class it does not make public.
        format_message = getattr(ending.__context__, "format_message", None)
        if format_message:
            invocation.record_usage_error(format_message())
        raise


def _restart_if_file_names_are_ascii() -> None:
    """In an ASCII locale, Python garbles other characters in arguments and file names, and ids would change with it."""
    is_the_command = any(os.path.basename(argument) == "traceqa" for argument in sys.orig_argv[1:3])
    if sys.getfilesystemencoding() == "ascii" and is_the_command:
        variables = {"PYTHONIOENCODING": "ascii", **os.environ, "PYTHONUTF8": "1"}
        os.execve(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]], variables)


def _fail(message: str, code: int) -> None:
    print(f"Error: {visible(message)}", file=sys.stderr)
    sys.exit(code)
