"""Finding the baseline that a user named: a file of results, or a stored run."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.core.records import RunInfo
from traceqa.core.text import count
from traceqa.insights.baseline import Baseline
from traceqa.insights.finding_rates import FindingRates
from traceqa.insights.gate import Gate
from traceqa.store.store import Store


@dataclass(frozen=True)
class BaselineLookup:
    """Finds baselines for one gated run, which may not have started yet."""

    store: Store
    run_id: str
    run_name: str | None
    gate: Gate  # Its policy says whether a stored baseline's reviews count.

    def find(self, given: str | Path) -> Baseline:
        """A `Path` is always a file. Text is a file, a run's name or a run's id."""
        if isinstance(given, Path):
            return Baseline.read(given)
        if not given.strip():
            raise SetupError("The baseline is empty. Give a file of results, or a run's name or id.")
        named = self.store.runs_named(given)
        is_a_name = bool(named) or given == self.run_name
        # A pipe is a file too, but a folder of traces may well have the name of its runs.
        is_a_file = os.path.exists(given) and not os.path.isdir(given)
        if is_a_file and is_a_name:
            raise SetupError(
                f"The baseline {given!r} is both a file and the name of a run. "
                f"Write ./{given} for the file, or give the run's id."
            )
        if is_a_file:
            return Baseline.read(Path(given))
        if is_a_name:
            return self._by_name(given, named)
        if given == "latest":
            raise SetupError(
                "The latest run cannot be the baseline, since it is the run being gated or a later one. "
                "Give an earlier run's name or id."
            )
        try:
            run = self.store.run(given)
        except SetupError as error:
            raise SetupError(f"Cannot read the baseline {given}: there is no such file. {error}") from None
        return self.from_run(run)

    def from_run(self, run: RunInfo) -> Baseline:
        if run.run_id == self.run_id:
            raise SetupError(f"The run {run.run_id} cannot be its own baseline. Give an earlier run's name or id.")
        if run.why_unfinished:
            raise SetupError(
                f"The run {run.run_id} cannot be a baseline, since it did not finish. {run.why_unfinished}"
            )
        with self.store.snapshot(run) as stored:
            # A miss that was marked in the baseline names no kind or severity, so it must not excuse anything.
            overruled = {key: review for key, review in stored.reviews.items() if review.decision == "overruled"}
            rates = FindingRates.of(self.gate.as_checked(replace(stored, reviews=overruled)).analyses)
        name = run.name or run.taskset
        title = f"{name} ({run.run_id})" if name else run.run_id
        description = f"the run {title}, started {run.started:%Y-%m-%d %H:%M} UTC"
        return Baseline(description, rates, run=run)

    def _by_name(self, name: str, named: list[RunInfo]) -> Baseline:
        """The latest finished run of that name from before the gated one.

        A mistyped command is an unfinished run too. If that were refused, every later night would be refused as well.
        """
        earlier = self._before_the_gated_run(named)
        finished = [run for run in earlier if not run.why_unfinished]
        if not finished:
            if name != self.run_name:
                raise SetupError(f"No run named {name!r} finished before this one. `traceqa runs` lists them.")
            return Baseline(f"none, since no earlier run named {name} has finished", FindingRates())
        baseline = self.from_run(finished[0])
        description = baseline.description
        passed_over = earlier.index(finished[0])
        if passed_over:
            description += f", passing over {count(passed_over, 'later run')} that did not finish"
        before_it = self.from_run(finished[1]) if len(finished) > 1 else None
        return replace(baseline, description=description, name=name, earlier=before_it)

    def _before_the_gated_run(self, runs: list[RunInfo]) -> list[RunInfo]:
        newest_first = [run.run_id for run in self.store.runs() if not run.taskset]
        if self.run_id not in newest_first:
            return runs  # It is a taskset, which is always current, or the first run of a new store.
        earlier = set(newest_first[newest_first.index(self.run_id) + 1 :])
        return [run for run in runs if run.run_id in earlier]
