"""Commands for people's reviews of verdicts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from traceqa.cli import options as o
from traceqa.core.errors import SetupError
from traceqa.core.text import count

if TYPE_CHECKING:
    from traceqa.store.store import Store


def review(
    context: Context,
    analysis: Annotated[
        str, Argument(metavar="ANALYSIS", help="An analysis's id, or its start. To withdraw, also a review's id.")
    ],
    overrule: Annotated[str | None, Option(metavar="REASON", help="The finding is wrong, for this reason.")] = None,
    missed: Annotated[str | None, Option(metavar="REASON", help="The analyst missed a problem: this one.")] = None,
    withdraw: Annotated[bool, Option("--withdraw", help="Take the review back.")] = False,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Overrule a finding or mark a miss, which changes the corrected score."""
    from traceqa.cli.output import out, print_json, say
    from traceqa.cli.views import EFFECT_OF_A_REVIEW
    from traceqa.runs.reviewing import decide
    from traceqa.store.store import Store

    settings = o.settings_from(context)
    with Store(settings.store) as opened:
        made = decide(opened, analysis, settings.redact, overrule=overrule, missed=missed, withdraw=withdraw)
    if json:
        print_json(made.record())
    elif withdraw:
        say(f"Withdrew review {made.review_id}, of {made.agent} on {made.about}.", console=out)
    else:
        say(f"Review {made.review_id}, of {made.agent} on {made.about}. {made.statement}", console=out)
        say(EFFECT_OF_A_REVIEW, "dim")


def reviews(
    context: Context,
    run: o.RunName = None,
    import_from: Annotated[
        Path | None, Option("--import", metavar="FILE", help="Add this file's reviews to the store.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="With --import, first delete the store's own reviews.")] = False,
    export_to: Annotated[
        Path | None, Option("--export", metavar="FILE", help="Add the store's reviews to this file, to commit.")
    ] = None,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """List the reviews and what they change in a run, or import or export them."""
    from traceqa.cli.output import out, print_json, say
    from traceqa.runs.reviewing import export_file, import_file
    from traceqa.store.store import Store

    settings = o.settings_from(context)
    if replace and not import_from:
        raise SetupError("--replace needs --import FILE, whose reviews take the place of the store's.")
    if not import_from and not export_to:
        with Store(settings.store) as opened:
            _list(opened, run, json)
        return
    if run:
        raise SetupError("Reviews belong to no run, so --import and --export take none. Leave it out.")
    if import_from:
        changed = import_file(import_from, settings, replace=replace)
        if json:
            print_json({"file": str(import_from), "imported": len(changed)})
        else:
            say(f"Imported {count(len(changed), 'new or changed review')} from {import_from}.", console=out)
    if export_to:
        written = export_file(export_to, settings)
        if json:
            print_json({"file": str(export_to), "exported": len(written)})
        else:
            say(f"{export_to} now holds {count(len(written), 'review')}.", console=out)


def _list(store: "Store", run_name: str | None, json: bool) -> None:
    from traceqa.cli.output import out, print_json, say
    from traceqa.cli.views import indented

    # A store that has only had reviews imported has no run yet.
    run = store.run(run_name) if run_name or store.runs() else None
    changes: dict[str, list[str]] = {}
    if run:
        for analysis_id, holding in store.load(run).reviews.items():
            changes.setdefault(holding.review_id, []).append(analysis_id)
    standing = [found for found in store.reviews.all() if found.decision != "withdrawn"]
    for found in standing:
        analysis_ids = changes.get(found.review_id, [])
        if json:
            print_json(found.record() | {"analyses": analysis_ids})
            continue
        effect = f"changes {count(len(analysis_ids), 'result')}" if analysis_ids else "changes nothing"
        say(f"{found.review_id}  {found.about}  {found.agent}  {effect}", "bold" if analysis_ids else "dim", out)
        indented(out, found.statement)
    if json:
        return
    summary = count(len(standing), "review")
    if run:
        summary += f", of which {len(changes):,} in effect on run {run.run_id}"
    say(f"{summary}.", console=out)
    labels = store.reviews.plain_labels()
    if labels:
        say(f"The store also has {count(len(labels), 'label')} with no reason. Labels change no score or gate.", "dim")
