"""Commands about traceqa's own set-up."""

from typer import Context, Exit

from traceqa.cli import options as o


def agents(context: Context, store: o.UnusedStore = None, json: o.Json = False) -> None:
    """List the agents."""
    from traceqa.agents.builtin import STANDARD
    from traceqa.agents.catalog import catalog
    from traceqa.batch.plan import describe
    from traceqa.cli.output import print_json, print_table

    settings, standard = o.settings_from(context), [agent.name for agent in STANDARD]
    rows = []
    for agent in catalog(settings).values():
        applies = (agent.applies.__doc__ or "some traces") if agent.applies else f"every {agent.scope}"
        rows.append([agent.name, "yes" if agent.name in standard else None, applies, agent.description])
        if json:
            record = describe(agent, settings, by_name=False).model_dump(exclude={"by_name"})
            print_json(record | {"default": agent.name in standard, "applies_to": applies})
    if not json:
        print_table(["agent", "default", "applies to", "question"], rows)


def doctor(context: Context, runtime: o.Runtime = None, store: o.StoreFolder = None, json: o.Json = False) -> None:
    """Check the set-up, and prove the lockdown from inside a container."""
    from rich.text import Text

    from traceqa.batch.checkup import checkup
    from traceqa.cli.output import print_json, print_table

    checks = list(checkup(o.settings_from(context)))
    if json:
        for check in checks:
            print_json(check._asdict())
    else:
        marks = {True: Text("ok", "green"), False: Text("FAILED", "bold red")}
        print_table(["", "check", "seen"], ([marks[check.ok], check.name, check.detail] for check in checks))
    raise Exit(0 if all(check.ok for check in checks) else 2)
