"""The Python API. It is synchronous, starts no event loop, and prints nothing."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

from traceqa.agents.agent import Agent
from traceqa.core.logs import log
from traceqa.core.records import Analysis
from traceqa.core.replay import Replay
from traceqa.core.review import Review
from traceqa.core.settings import load_settings
from traceqa.core.task_check import TaskCheck
from traceqa.core.trace import Trace
from traceqa.insights.baseline_lookup import BaselineLookup
from traceqa.insights.compare import RunComparison
from traceqa.insights.gate import Gate, GateResult
from traceqa.insights.labels import read_labels
from traceqa.insights.tasks import TaskSummary
from traceqa.insights.trend import TrendPoint, trend_over_key
from traceqa.insights.validation import Validation
from traceqa.insights.validation import validate as validate_run
from traceqa.insights.versions import VersionValidation
from traceqa.replay.options import TaskOptions
from traceqa.report.export import flat_row
from traceqa.report.tasks import stored_tasks
from traceqa.runs.batch import Batch
from traceqa.runs.comparing import RunInStore, SideReference, compare_references
from traceqa.runs.filtering.output import write_output
from traceqa.runs.filtering.plan import plan_filter
from traceqa.runs.filtering.verdicts import FilterRow
from traceqa.runs.history import DEFAULT_RUNS, trend_over_runs
from traceqa.runs.recording import recorded_run
from traceqa.runs.replays import ReplayBatch
from traceqa.runs.request import RunRequest
from traceqa.runs.reviewing import decide, export_file, import_file
from traceqa.runs.task_checks import check_folder
from traceqa.runs.validating import check_is_not_an_agent, check_without_labels, validate_on_reviews
from traceqa.sources.trace_filter import TraceFilter
from traceqa.sources.where import conditions_from
from traceqa.store.store import Store

_File = str | os.PathLike[str]
_Sources = _File | Trace | Iterable[_File | Trace]
_Agents = str | Agent | Sequence[str | Agent]
_Where = Mapping[str, Any] | None


@dataclass(frozen=True)
class Run:
    """A stored run. Iterate over it for its analyses."""

    id: str
    store: Path

    def __iter__(self) -> Iterator[Analysis]:
        with Store(self.store) as store:
            return iter(list(store.analyses(self.id)))

    def rows(self) -> list[dict[str, Any]]:
        """One flat dict for each analysis, as `pandas.DataFrame` takes them."""
        return [flat_row(analysis) for analysis in self]

    def tasks(self) -> list[TaskSummary]:
        """The run's tasks, the most broken first."""
        with Store(self.store) as store:
            return stored_tasks(store, store.load(store.run(self.id)))

    def filter(self, output: _File) -> list[FilterRow]:
        """Write the traces that were cleared to a new or empty folder, not redacted. Returns a row for each trace."""
        with Store(self.store) as store:
            plan = plan_filter(store, store.run(self.id))
            write_output(plan, Path(output), store)
        if plan.why_incomplete:
            log.warning(plan.why_incomplete)
        return plan.rows

    def groups(self, by: str) -> list[TrendPoint]:
        """The score and each agent's rate for each `evaluated_model`, or for each value of a metadata key."""
        with Store(self.store) as store:
            return trend_over_key(store.load(store.run(self.id)), by).points

    def review(
        self, analysis_id: str, *, overrule: str | None = None, missed: str | None = None, withdraw: bool = False
    ) -> Review:
        """Overrule a finding or mark a miss, by giving the reason, or withdraw a review."""
        redaction = load_settings().redact
        with Store(self.store) as store:
            return decide(store, analysis_id, redaction, overrule=overrule, missed=missed, withdraw=withdraw)

    def reviews(self) -> dict[str, Review]:
        """The reviews that change this run's results, by the id of each analysis."""
        with Store(self.store) as store:
            return dict(store.load(store.run(self.id)).reviews)

    def gate(
        self, policy: _File | None = None, *, baseline: "Run | _File | None" = None, waivers: _File | None = None
    ) -> GateResult:
        """Apply the gate. With no policy file, the policy is [gate] in traceqa.toml.

        The baseline is a `Run`, a run's name or id, or a file of results.
        """
        gate = Gate.load(load_settings(), _path(policy), waivers=_path(waivers))
        with Store(self.store) as store:
            info = store.run(self.id)
            lookup = BaselineLookup(store, info.run_id, info.name, gate)
            if isinstance(baseline, Run):
                with Store(baseline.store) as its_store:
                    found = replace(lookup, store=its_store).from_run(its_store.run(baseline.id))
                gate = replace(gate, baseline=found)
            elif baseline:
                gate = replace(gate, baseline=lookup.find(baseline if isinstance(baseline, str) else Path(baseline)))
            return gate.apply(store.load(info))


def load(sources: _Sources, *, where: _Where = None, **settings: Any) -> Iterator[Trace]:
    """The traces, one at a time. What could not be read has the status `unreadable` or `missing`."""
    return iter(RunRequest(_listed(sources), trace_filter=_filter(where)).scan(load_settings(**settings)))


def analyse(
    sources: _Sources,
    agents: _Agents = (),
    *,
    name: str | None = None,
    query: str | None = None,
    force: bool = False,
    where: _Where = None,
    replay: bool = False,
    task_base: str | None = None,
    task_network: bool = False,
    **settings: Any,
) -> Generator[Analysis, None, None]:
    """Yields each analysis as it ends. Closing the generator stops the run."""
    with recorded_run(settings.get("store"), sources=(), name=name) as run_id:
        loaded = load_settings(**settings)
        if isinstance(agents, str | Agent):
            agents = [agents]
        options = TaskOptions(base=task_base, network=task_network)
        request = RunRequest(
            _listed(sources), agents, query, _filter(where), force=force, replay=replay, task_options=options, name=name
        )
        with Store(loaded.store, create=True) as store:
            batch = Batch(store, loaded, request, run_id)
            with closing(iter(batch)) as analyses:
                yield from analyses


def run(
    sources: _Sources,
    agents: _Agents = (),
    *,
    name: str | None = None,
    query: str | None = None,
    force: bool = False,
    where: _Where = None,
    replay: bool = False,
    task_base: str | None = None,
    task_network: bool = False,
    **settings: Any,
) -> Run:
    """Analyses everything, and returns the stored run."""
    analyses = analyse(
        sources,
        agents,
        name=name,
        query=query,
        force=force,
        where=where,
        replay=replay,
        task_base=task_base,
        task_network=task_network,
        **settings,
    )
    (run_id,) = {analysis.run_id for analysis in analyses}
    return open_run(run_id, store=settings.get("store"))


def open_run(run_id: str | None = None, *, store: _File | None = None) -> Run:
    """Open a stored run by its id or its name. With neither, it is the latest."""
    with Store(load_settings(store=store).store) as opened:
        return Run(opened.run(run_id).run_id, opened.root)


def compare(a: Run | _Sources, b: Run | _Sources, *, store: _File | None = None, **settings: Any) -> RunComparison:
    """How B's score differs from A's, task by task. A string is a stored run's id or name, or else a source."""
    return compare_references(_side(a), _side(b), load_settings(store=store, **settings), given=settings)


def trend(name: str | None = None, *, last: int = DEFAULT_RUNS, store: _File | None = None) -> list[TrendPoint]:
    """The score and each agent's rate in the last runs of a name, the oldest first. An id ends them at that run."""
    with Store(load_settings(store=store).store) as opened:
        return trend_over_runs(opened, opened.run(name), last).points


@overload
def validate(*, agent: _Agents, store: _File | None = None) -> list[VersionValidation]: ...


@overload
def validate(
    labels: _File,
    run: Run | str | None = None,
    *,
    agent: _Agents = (),
    field: str | None = None,
    column: str = "target",
    store: _File | None = None,
) -> list[Validation]: ...


def validate(
    labels: _File | None = None,
    run: Run | str | None = None,
    *,
    agent: _Agents = (),
    field: str | None = None,
    column: str = "target",
    store: _File | None = None,
) -> Sequence[Validation]:
    """Score a run against a file of labels. With no file, score each version of an agent on the review labels."""
    agents = [agent] if isinstance(agent, str | Agent) else agent
    names = [item.name if isinstance(item, Agent) else item for item in agents]
    if isinstance(run, Run):
        store = run.store
        run = run.id
    if labels is None:
        check_without_labels(names, run, field, column)
    with Store(load_settings(store=store).store) as opened:
        if labels is None:
            return [version for versions in validate_on_reviews(opened, names) for version in versions]
        check_is_not_an_agent(opened, Path(labels))
        return validate_run(opened.load(opened.run(run)), read_labels(Path(labels), column), field, names)


def export_reviews(file: _File, *, store: _File | None = None) -> list[Review]:
    """Adds the store's reviews to a file. Returns all that the file now holds."""
    return export_file(Path(file), load_settings(store=store))


def import_reviews(file: _File, *, store: _File | None = None) -> list[Review]:
    """Adds a file's reviews to the store, which is made if need be. Returns those that were new or changed."""
    return import_file(Path(file), load_settings(store=store))


def check_tasks(
    folder: _File, *, task_base: str | None = None, task_network: bool = False, force: bool = False, **settings: Any
) -> list[TaskCheck]:
    """Runs each task's grader on its solution, on no work and on stock cheats."""
    options = TaskOptions(base=task_base, network=task_network)
    return list(check_folder(Path(folder), load_settings(**settings), options, force=force))


def replay_traces(
    sources: _Sources,
    tasks: _File | None = None,
    *,
    without: Iterable[int] = (),
    task_base: str | None = None,
    task_network: bool = False,
    where: _Where = None,
    **settings: Any,
) -> list[Replay]:
    """Runs each trial's recorded actions again in its task's container, and grades them."""
    options = TaskOptions(base=task_base, network=task_network)
    loaded = load_settings(tasks=_path(tasks), **settings)
    return list(ReplayBatch(_listed(sources), loaded, options, _filter(where), list(without)))


def _side(side: Run | _Sources) -> SideReference:
    if isinstance(side, Run):
        return RunInStore(side.id, side.store)
    return side if isinstance(side, str) else _listed(side)


def _filter(where: _Where) -> TraceFilter:
    return TraceFilter(where=conditions_from(where))


def _path(file: _File | None) -> Path | None:
    return Path(file) if file else None


def _listed(sources: _Sources) -> list[str | Trace]:
    listed = [sources] if isinstance(sources, str | os.PathLike | Trace) else sources
    return [source if isinstance(source, Trace) else os.fspath(source) for source in listed]
