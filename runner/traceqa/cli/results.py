"""Commands that read the store."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Option

from traceqa.cli import options as o
from traceqa.core.errors import SetupError
from traceqa.core.text import dollars, one_line

if TYPE_CHECKING:
    from traceqa.core.records import StoredRun

_TABLE_WIDTH = 160


def runs(context: Context, store: o.StoreFolder = None, json: o.Json = False) -> None:
    """List the stored runs, newest first."""
    from traceqa.cli.output import print_json, print_table
    from traceqa.cli.views import outcome_counts
    from traceqa.runs.tally import Tally
    from traceqa.store.store import Store

    rows = []
    with Store(o.settings_from(context).store) as opened:
        for run in opened.runs():
            tally = Tally.of(opened.analyses(run.run_id))
            spent = opened.spent(run.run_id)  # It includes the analyses that were since replaced.
            if json:
                record = run.model_dump(mode="json") | {"agents": [agent.name for agent in run.agents]}
                totals = {
                    "outcomes": tally.outcomes,
                    "usage": tally.usage.model_dump(),
                    "cost_usd": tally.cost_usd,
                    "spent_usd": spent,
                    "turns_without_usage": tally.turns_without_usage,
                }
                print_json(record | totals)
            state = "unfinished" if run.state == "running" else run.state
            sources = one_line(" ".join(run.sources), 60)
            rows.append([run.run_id, run.name or run.taskset, state, outcome_counts(tally), dollars(spent), sources])
    if not json:
        print_table(["run", "name", "state", "outcomes", "cost", "sources"], rows, spare=["sources"])


def results(
    context: Context,
    run: o.RunName = None,
    agent: Annotated[o.Texts, Option("--agent", "-a", metavar="NAME", help="Only this agent's.")] = None,
    outcome: Annotated[o.Texts, Option(metavar="NAME", help="Only this outcome, such as flagged.")] = None,
    where: o.Where = None,
    by: Annotated[
        str | None, Option(metavar="KEY", help="The score and rates for each evaluated_model, or each value of a key.")
    ] = None,
    format: Annotated[
        Literal["table", "csv", "jsonl", "json"], Option(case_sensitive=False, help="json is JSON Lines too.")
    ] = "table",
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """List a run's analyses, findings first."""
    from traceqa.cli.output import STYLES, out, outcome_text, print_json, print_table
    from traceqa.cli.views import print_list, warn_if_unfinished
    from traceqa.insights.selection import results_where
    from traceqa.report.export import write_csv
    from traceqa.store.store import Store

    with Store(o.settings_from(context).store) as opened:
        info = opened.run(run)
        if by is not None:
            if outcome:
                raise SetupError("A rate needs every outcome. Leave out --outcome, or --by.")
            _print_groups(
                opened.load_outcomes(info),
                by,
                agent or [],
                where or [],
                "json" if json and format == "table" else format,
            )
            return
        warn_if_unfinished(info)
        _check_names(agent or [], known=[recorded.name for recorded in info.agents])
        _check_names(outcome or [], known=list(STYLES))
        chosen = opened.analyses(info.run_id)
        if where:
            chosen = results_where(chosen, opened.traces(info.run_id), where)
        if agent:
            chosen = (analysis for analysis in chosen if analysis.agent in agent)
        if outcome:
            chosen = (analysis for analysis in chosen if analysis.outcome in outcome)
        if format == "csv":
            write_csv(info, chosen, sys.stdout)
            return
        if json or format != "table":
            for analysis in chosen:
                print_json(analysis)
            return
        findings_first = list(STYLES)
        ordered = sorted(chosen, key=lambda analysis: findings_first.index(analysis.outcome))
        if out.width < _TABLE_WIDTH:
            print_list(ordered)
            return
        rows = (
            [a.analysis_id, outcome_text(a.outcome, a.reason), a.agent, a.about, one_line(a.gist, 110)] for a in ordered
        )
        print_table(["analysis", "outcome", "agent", "trace", "summary"], rows)


def _print_groups(run: "StoredRun", key: str, agents: list[str], where: list[str], format: str) -> None:
    from traceqa.cli.trend_views import print_trend
    from traceqa.insights.selection import run_where
    from traceqa.insights.trend import trend_over_key

    _check_names(agents, known=[recorded.name for recorded in run.info.agents])
    trend = trend_over_key(run_where(run, where) if where else run, key, whole=run)
    print_trend(trend.of_agents(agents) if agents else trend, format)


def _check_names(wanted: list[str], known: list[str]) -> None:
    for name in wanted:
        if name not in known:
            raise SetupError(f"{name!r} is not one of: {', '.join(known)}.")


def show(
    context: Context,
    analysis: Annotated[str, Argument(metavar="ANALYSIS", help="An analysis's id, or its start.")],
    full: Annotated[bool, Option("--full", help="Print all that the analyst saw.")] = False,
    store: o.StoreFolder = None,
    json: o.Json = False,
) -> None:
    """Print a verdict, its evidence, and how the analyst investigated."""
    from traceqa.cli.output import print_json
    from traceqa.cli.views import print_analysis, print_review
    from traceqa.store.store import Store

    with Store(o.settings_from(context).store) as opened:
        found = opened.analysis(analysis)
        review = opened.reviews.of(found)
    if json:
        print_json(found)
        return
    print_analysis(found, full)
    if review:
        print_review(review)
