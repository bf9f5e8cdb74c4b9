"""Commands about traceqa's own set-up."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from traceqa.cli import options as o
from traceqa.core.text import count

if TYPE_CHECKING:
    from traceqa.agents.agent import Agent


def agents(context: Context, store: o.UnusedStore = None, json: o.Json = False) -> None:
    """List the agents."""
    from traceqa.agents.builtin import STANDARD
    from traceqa.agents.catalog import catalog
    from traceqa.cli.output import print_json, print_table
    from traceqa.runs.planner import describe

    settings = o.settings_from(context)
    standard = [agent.name for agent in STANDARD]
    rows = []
    for agent in catalog(settings).values():
        applies = _applies_to(agent)
        rows.append([agent.name, "yes" if agent.name in standard else None, applies, agent.description])
        if json:
            record = describe(agent, settings, by_name=False).model_dump(exclude={"by_name"})
            print_json(record | {"default": agent.name in standard, "applies_to": applies})
    if not json:
        print_table(["agent", "default", "applies to", "question"], rows)


def _applies_to(agent: "Agent") -> str:
    if not agent.applies:
        return f"every {agent.scope}"
    return agent.applies.__doc__ or "some traces"


def doctor(
    context: Context,
    model: o.Model = None,
    runtime: o.Runtime = None,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Check the set-up. Prove the lockdown from inside a container."""
    from rich.text import Text

    from traceqa.cli.output import print_json, print_table
    from traceqa.runs.doctor import diagnose

    checks = list(diagnose(o.settings_from(context)))
    if json:
        for check in checks:
            print_json(check._asdict())
    else:
        marks = {True: Text("ok", "green"), False: Text("FAILED", "bold red")}
        print_table(["", "check", "seen"], ([marks[check.ok], check.name, check.detail] for check in checks))
    raise Exit(0 if all(check.ok for check in checks) else 2)


def prune(
    context: Context,
    keep: Annotated[int, Option(metavar="N", min=0, help="Keep this many of the latest runs.")] = 10,
    older_than: Annotated[float, Option(metavar="DAYS", min=0, help="Keep younger runs too.", show_default=False)] = 0,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and delete nothing.")] = False,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Delete old runs. The verdicts, workspaces and own traces that only they hold go too."""
    from traceqa.cli.output import print_json
    from traceqa.store.store import Store

    settings = o.settings_from(context)
    with Store(settings.store) as opened:
        pruned = opened.prune(keep, older_than, dry_run)
        if pruned.task_images and not dry_run:
            from traceqa.runs.task_images import remove_task_images

            pruned = replace(pruned, task_images=remove_task_images(opened, pruned.task_images, settings))
    if json:
        print_json(vars(pruned))
    else:
        verb = "Would delete" if dry_run else "Deleted"
        print(f"{verb} {count(len(pruned.runs), 'run')} and {pruned.freed_bytes / 1e6:,.1f} MB of files.")
        if pruned.task_records or pruned.task_images:
            images = count(len(pruned.task_images), "task image")
            print(f"{verb} {count(pruned.task_records, 'unused record')} of checks and replays, and {images}.")
