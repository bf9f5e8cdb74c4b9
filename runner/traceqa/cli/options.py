"""Arguments and options that several commands share."""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

if TYPE_CHECKING:
    from traceqa.core.settings import Settings
    from traceqa.sources.scan import Scan
    from traceqa.sources.trace_filter import TraceFilter

Texts = list[str] | None

Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE",
        help="A file, a folder, hud:job/ID, phoenix:PROJECT, mlflow:EXPERIMENT, langfuse: or cua:RUN_ID.",
    ),
]
RunName = Annotated[
    str | None, Argument(metavar="RUN", help="A run's name, its id, or the id's start or end. Default: the latest.")
]
Name = Annotated[str | None, Option("--name", metavar="NAME", help="Name the run. A name means its latest run.")]
StoreFolder = Annotated[Path | None, Option("--store", metavar="DIR", help="The store. Default: .traceqa")]
UnusedStore = Annotated[Path | None, Option("--store", hidden=True)]  # So that a script can pass it to every command.
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]

Data = Annotated[Texts, Option("--data", metavar="NAMES", help="Some of trajectory,screenshots,environment,worker.")]
InputFormat = Annotated[
    str | None,
    Option("--input-format", metavar="NAME", help="Read all input as this format, or with your FILE.py:NAME."),
]
Column = Annotated[
    Texts, Option("--column", metavar="PART=NAME", help="The column that holds the conversation, id, task or reward.")
]
Exclude = Annotated[Texts, Option("--exclude", metavar="GLOB", help="Leave these files or folders out on purpose.")]
Score = Annotated[str | None, Option("--score", metavar="NAME", help="Which of several scores is the reward.")]
Tasks = Annotated[Path | None, Option("--tasks", metavar="DIR", help="Show the analyst DIR/TASK as task/.")]
HudSource = Annotated[bool | None, Option("--hud-source", help="Show the analyst the HUD environment's source.")]
FullMarks = Annotated[float | None, Option("--full-marks", metavar="N", help="The highest reward. Default: 1")]
Redact = Annotated[bool | None, Option("--redact/--no-redact", help="Replace secrets. Default: on", show_default=False)]

Task = Annotated[Texts, Option("--task", metavar="PATTERN", help="Only these tasks, such as 'login-*'.")]
Status = Annotated[Texts, Option("--status", metavar="STATUS", help="Only completed, error, cancelled or running.")]
Reward = Annotated[Texts, Option("--reward", metavar="TEST", help="Only such rewards: 0, '<1', '>=0.5' or none.")]
Where = Annotated[
    Texts, Option("--where", metavar="KEY=VALUE", help="Only this source, evaluated_model or metadata, as in step=10.")
]
Limit = Annotated[int | None, Option("--limit", metavar="N", min=1, help="At most N traces.")]
Shuffle = Annotated[int | None, Option("--shuffle", metavar="SEED", help="Take the traces in a seeded random order.")]

Model = Annotated[
    str | None,
    Option(
        "--model",
        "-m",
        metavar="ID",
        help="A model, such as openai/MODEL, or `rules`. Default: claude-sonnet-5-6, or rules with no key.",
    ),
]
Jobs = Annotated[int | None, Option("--jobs", "-j", metavar="N", help="Analyses at a time. Default: 8")]
MaxCost = Annotated[float | None, Option("--max-cost", metavar="USD", help="A hard cap on what is spent.")]
MaxTurns = Annotated[int | None, Option("--max-turns", metavar="N", help="Turns for one analysis. Default: 30")]
Runtime = Annotated[str | None, Option("--runtime", metavar="NAME", help="The container runtime, such as runsc.")]
Verify = Annotated[bool | None, Option("--verify", help="Have a fresh analyst try to refute each finding.")]
VerifyModel = Annotated[
    str | None, Option("--verify-model", metavar="ID", help="The model for that. Implies --verify.")
]
Cluster = Annotated[str | None, Option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
InsecureCluster = Annotated[bool, Option("--insecure-cluster", help="Allow a cluster beyond loopback without TLS.")]
Force = Annotated[bool, Option("--force", help="Analyse again even where a verdict is stored.")]
Watch = Annotated[bool, Option("--watch", help="Go on with each new trace as it completes, until Ctrl-C.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan and an estimate, and stop.")]

WithReplay = Annotated[
    bool, Option("--replay", help="Run the tasks under --tasks, replay each trace, and put findings to the test.")
]
TaskBase = Annotated[
    str | None, Option("--task-base", metavar="IMAGE", help="Use this image as the base of every task's image.")
]
TaskNetwork = Annotated[bool, Option("--task-network", help="Give the tasks' builds and containers a network.")]

Gate = Annotated[bool, Option("--gate", help="Then apply the gate, and exit as it says. The options below imply it.")]
Policy = Annotated[Path | None, Option("--policy", metavar="FILE", help="Default: [gate] in traceqa.toml.")]
Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="RUN|FILE", help="Fail only on what is new since this run, or these results."),
]
Waivers = Annotated[Path | None, Option("--waivers", metavar="FILE", help="Findings that are accepted.")]
Junit = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write JUnit XML.")]
Markdown = Annotated[Path | None, Option("--markdown", metavar="FILE", help="Write a Markdown summary.")]
Html = Annotated[Path | None, Option("--html", metavar="FILE", help="Write a self-contained HTML report.")]


# These settings are tables in traceqa.toml, and have nothing to do with the flags of the same names.
_SETTINGS_TABLES = {"gate", "redact", "watch"}


def settings_from(context: Context, **overrides: Any) -> "Settings":
    """The settings, with the options of the current command applied."""
    return settings_with(context.params, **overrides)


def settings_with(flags: Mapping[str, Any], **overrides: Any) -> "Settings":
    """Load the settings. Each flag that was given overrides the setting of the same name."""
    from traceqa.cli.output import start_logging
    from traceqa.core.settings import Settings, load_settings

    start_logging()
    given = {name: value for name, value in flags.items() if value not in (None, (), [])}
    setting_names = Settings.model_fields.keys() - _SETTINGS_TABLES
    values = {name: value for name, value in given.items() if name in setting_names}
    if "runtime" in given:
        values["sandbox"] = {"runtime": given["runtime"]}
    if "redact" in given:
        values["redact"] = {"enabled": given["redact"]}
    if "column" in given:
        values["columns"] = _columns_from(given["column"])
    return load_settings(**values | overrides)


def _columns_from(flags: list[str]) -> dict[str, str]:
    from traceqa.core.errors import SetupError
    from traceqa.core.settings import Columns

    columns = {}
    for flag in flags:
        part, _, name = flag.partition("=")
        part = part.strip().lower()
        if part not in Columns.model_fields or not name.strip():
            parts = ", ".join(Columns.model_fields)
            raise SetupError(f"--column takes PART=NAME, not {flag!r}. The parts are: {parts}.")
        columns[part] = name.strip()
    return columns


def scan_from(context: Context, sources: list[str]) -> "Scan":
    """The traces that the options of the current command choose."""
    from traceqa.sources.scan import Scan
    from traceqa.workspace.redaction import redact_text

    settings = settings_from(context)
    return Scan(sources, settings, trace_filter_from(context), partial(redact_text, settings=settings.redact))


def trace_filter_from(context: Context) -> "TraceFilter":
    """The filter that the options of the current command describe."""
    from traceqa.cli.option_groups import FilterOptions

    given = {field.name: context.params[field.name] for field in fields(FilterOptions)}
    return FilterOptions(**given).trace_filter()
