"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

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
from traceqa.core.version import __version__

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
