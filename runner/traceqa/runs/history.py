"""The trend over the stored runs that share a name."""

from collections import defaultdict
from collections.abc import Sequence

from traceqa.core.errors import SetupError
from traceqa.core.records import RunInfo, StoredRun
from traceqa.core.result import JUDGED
from traceqa.core.text import count
from traceqa.insights.trend import Trend, point_of_run
from traceqa.store.store import Store

DEFAULT_RUNS = 30


def trend_over_runs(store: Store, run: RunInfo, last: int = DEFAULT_RUNS) -> Trend:
    """The `last` runs of this run's name, up to this one, the oldest first. Runs with no name belong together."""
    if not isinstance(last, int) or last < 1:
        raise SetupError(f"`last` is a number of runs, 1 or more, not {last!r}.")
    history = _runs_up_to(store, run)
    shown = history[-last:]
    notes = []
    if len(shown) < len(history):
        notes.append(f"These are the last {len(shown):,} of {len(history):,} runs.")
    points = []
    judges: dict[str, set[tuple[str, str | None]]] = defaultdict(set)
    for each in shown:
        loaded = store.load_outcomes(each)
        points.append(point_of_run(loaded))
        for agent, judge in _judges(loaded).items():
            judges[agent].add(judge)
    notes += _why_not_alike(shown)
    changed = [agent for agent, seen in judges.items() if len(seen) > 1]
    if changed:
        notes.append(f"The analyst's model or the agent's version differs between runs for: {', '.join(changed)}.")
    title = f"Runs named {run.name}" if run.name else "Runs with no name"
    if run.taskset:
        title = f"The taskset {run.taskset}"
    return Trend(title, None, points, notes)


def _runs_up_to(store: Store, run: RunInfo) -> list[RunInfo]:
    if run.taskset:
        return [run]
    earlier = []
    for each in reversed(store.runs()):
        if each.run_id == run.run_id:
            break
        if each.name == run.name and not each.taskset:
            earlier.append(each)
    return [*earlier, run]


def _judges(run: StoredRun) -> dict[str, tuple[str, str | None]]:
    """The model and the version of each agent that has a verdict."""
    versions = {analysis.agent: analysis.agent_version for analysis in run.analyses if analysis.outcome in JUDGED}
    return {agent.name: (agent.model, versions[agent.name]) for agent in run.info.agents if agent.name in versions}


def _why_not_alike(runs: Sequence[RunInfo]) -> list[str]:
    """What else, besides the evaluated model, may have moved the figures."""
    notes = []
    if len(runs) > 1 and not runs[0].name:
        notes.append("These runs may be of different evals. `traceqa run --name NAME` keeps each eval's runs apart.")
    narrowed = sum(bool(run.filters) for run in runs)
    if narrowed:
        notes.append(f"Filters left traces out of {count(narrowed, 'run')}.")
    if len({frozenset(agent.name for agent in run.agents) for run in runs if run.agents}) > 1:
        notes.append("The runs did not all have the same agents, and each score is corrected only by its own run's.")
    return notes
