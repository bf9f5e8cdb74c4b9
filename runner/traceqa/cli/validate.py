"""The command that measures agents against labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from traceqa.cli import options as o


def validate(
    context: Context,
    labels: Annotated[
        Path | None,
        Argument(metavar="LABELS", help="CSV or JSON Lines: id, target and optionally agent. Needed without --agent."),
    ] = None,
    run: o.RunName = None,
    agent: Annotated[o.Texts, Option("--agent", "-a", metavar="NAME", help="Only this agent.")] = None,
    field: Annotated[str | None, Option(metavar="NAME", help="Compare with this field of the verdict.")] = None,
    targets: Annotated[str, Option("--column", metavar="NAME", help="The column that holds the targets.")] = "target",
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Score a run's verdicts against ground truth.

    With --agent and no LABELS, score each version of that agent against the review labels of all runs.
    """
    from traceqa.cli.output import print_json, say
    from traceqa.cli.validation_views import print_validation, print_versions
    from traceqa.cli.views import warn_if_unfinished
    from traceqa.insights import validation
    from traceqa.insights.labels import read_labels
    from traceqa.runs.validating import check_is_not_an_agent, check_without_labels, validate_on_reviews
    from traceqa.store.store import Store

    if labels is None:
        check_without_labels(agent or (), run, field, targets)
        with Store(o.settings_from(context).store) as opened:
            by_agent = validate_on_reviews(opened, agent or ())
        for versions in by_agent:
            if json:
                for version in versions:
                    print_json(vars(version))
            else:
                print_versions(versions)
        return

    with Store(o.settings_from(context).store) as opened:
        check_is_not_an_agent(opened, labels)
        info = opened.run(run)
        warn_if_unfinished(info)
        stored = opened.load(info)
    given = read_labels(labels, targets)
    validations = validation.validate(stored, given, field, agent or ())
    if len(validations) > 1 and not agent and not any(label.agent for label in given):
        say("The labels name no agent, so each is scored against all of them. -a NAME picks one.", "yellow")
    for found in validations:
        if json:
            print_json(vars(found))
        else:
            print_validation(found)
