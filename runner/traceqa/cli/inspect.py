"""Commands that look at traces without analysing them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from traceqa.cli import options as o
from traceqa.core.errors import SetupError, UnreadableError
from traceqa.core.text import count, visible

_ONLY_IN_JSON = ("error", "source", "evaluated_model")


def ls(
    context: Context,
    sources: o.Sources,
    task: o.Task = None,
    status: o.Status = None,
    reward: o.Reward = None,
    where: o.Where = None,
    limit: o.Limit = None,
    shuffle: o.Shuffle = None,
    exclude: o.Exclude = None,
    input_format: o.InputFormat = None,
    column: o.Column = None,
    score: o.Score = None,
    store: o.UnusedStore = None,
    json: o.Json = False,
) -> None:
    """List the traces as they are read.

    The formats are atif, claude-code, codex, cua-bench, gemini-cli, harbor, hud, inspect, messages, mini-swe-agent,
    openhands, otlp, swe-agent, tau2, terminal-bench, verifiers and verl. Parquet is read like JSON Lines.
    """
    from traceqa.cli.output import err, print_excluded, print_json, print_passed_over, print_table
    from traceqa.workspace.redaction import with_redacted_provenance

    scan = o.scan_from(context, sources)
    rows = []
    errors = []
    for trace in scan:
        if json:
            print_json(with_redacted_provenance(trace, scan.settings.redact).row())
        else:
            # Errors are too long for the table, so they are printed below it.
            rows.append([value for name, value in trace.row().items() if name not in _ONLY_IN_JSON])
        if not trace.was_read:
            errors.append(trace.error or "")
    if rows:
        columns = ["trace", "task", "format", "status", "reward", "steps", "calls", "screenshots"]
        print_table(columns, rows, spare=["screenshots", "calls", "format", "steps", "task"])
    print_passed_over([*scan.passed_over], most=None)
    print_excluded([*scan.excluded])
    for error in errors:
        err.print(visible(error), style="magenta")
    raise Exit(3 if errors else 0)


def prepare(
    context: Context,
    sources: o.Sources,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write them.")],
    task: o.Task = None,
    status: o.Status = None,
    reward: o.Reward = None,
    where: o.Where = None,
    limit: o.Limit = None,
    shuffle: o.Shuffle = None,
    data: o.Data = None,
    exclude: o.Exclude = None,
    input_format: o.InputFormat = None,
    column: o.Column = None,
    score: o.Score = None,
    tasks: o.Tasks = None,
    hud_source: o.HudSource = None,
    full_marks: o.FullMarks = None,
    redact: o.Redact = None,
    store: o.UnusedStore = None,
    json: o.Json = False,
) -> None:
    """Write the workspaces, a folder for each trace, and stop."""
    from traceqa.cli.output import err, print_excluded, print_json, print_passed_over
    from traceqa.workspace.export import export_all

    scan = o.scan_from(context, sources)
    written = 0
    errors = 0
    redactions = 0
    for row, folder, removed in export_all(scan, output, scan.settings):
        redactions += removed
        if folder:
            written += 1
        else:
            errors += 1
            err.print(visible(row["error"]), style="magenta")
        if json:
            print_json(row | {"workspace": str(folder.resolve()) if folder else None})
        elif folder:
            print(folder)
    print_passed_over([*scan.passed_over])
    print_excluded([*scan.excluded])
    err.print(f"Wrote {count(written, 'workspace')}, with {count(redactions, 'secret')} redacted.")
    raise Exit(3 if errors else 0)


def shell(
    context: Context,
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A source. Its first trace is used, unless --trace is given.")
    ],
    command: Annotated[str | None, Option("--command", "-c", metavar="COMMAND", help="Run this, and leave.")] = None,
    trace: Annotated[str | None, Option(metavar="ID", help="Which of the source's traces.")] = None,
    data: o.Data = None,
    exclude: o.Exclude = None,
    input_format: o.InputFormat = None,
    column: o.Column = None,
    score: o.Score = None,
    tasks: o.Tasks = None,
    hud_source: o.HudSource = None,
    redact: o.Redact = None,
    runtime: o.Runtime = None,
    store: o.UnusedStore = None,
) -> None:
    """Open a shell in the sandbox that the model would get."""
    from traceqa.cli.output import err
    from traceqa.sandbox.engine import Engine
    from traceqa.sandbox.terminal import interact, scratch_sandbox
    from traceqa.sources.scan import Scan

    settings = o.settings_from(context)
    chosen = next((found for found in Scan([source], settings) if trace is None or found.id == trace), None)
    if not chosen:
        raise SetupError(f"{source} has no trace {trace!r}. `traceqa ls` lists its traces.")
    if not chosen.was_read:
        raise UnreadableError(chosen.error)
    with scratch_sandbox(Engine(settings), chosen, settings) as sandbox:
        err.print(f"Trace {chosen.id} is in /workspace.", style="dim")
        raise Exit(interact(sandbox, command))
