"""Carrying out `run` and `ask`: the request, the progress, Ctrl-C and the closing summary."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from traceqa.cli.gate_views import Gating
from traceqa.cli.option_groups import GateOptions, ModelOptions, ProofOptions, RunOptions
from traceqa.cli.output import err, out, print_json, print_passed_over, print_table, say
from traceqa.cli.progress import Progress
from traceqa.cli.signals import STOP_SIGNALS, release_signals
from traceqa.cli.views import print_summary
from traceqa.core.errors import RunStopped, SetupError
from traceqa.core.settings import Settings
from traceqa.core.store_location import STORE_MARKER
from traceqa.core.text import count, dollars
from traceqa.insights.gate import Gate
from traceqa.report.facts import excluded_files
from traceqa.report.files import ReportFiles
from traceqa.runs.batch import Batch
from traceqa.runs.forecast import Forecast, total_cost
from traceqa.runs.recording import recorded_run
from traceqa.runs.request import RunRequest
from traceqa.runs.tally import Tally
from traceqa.store.store import Store

_SHOW_CURSOR = b"\x1b[?25h\n"


@dataclass(frozen=True)
class RunCommand:
    """One `run` or `ask` command, as it was parsed."""

    sources: Sequence[str]
    agents: Sequence[str]
    query: str | None
    models: ModelOptions
    options: RunOptions
    gate: GateOptions
    proof: ProofOptions

    def execute(self, noted_run_id: str | None) -> int:
        """Returns the exit code. The id is that of the start note which the command line left."""
        if self.options.dry_run and not self.gate.is_requested:
            _dry_run(self.options.settings(self.models), self._request(gate=None), self.options.json)
            return 0
        reports = ReportFiles(asdict(self.gate))
        recording = recorded_run(self.options.store, self.sources, self.options.name, noted_run_id)
        with recording as run_id, reports.pending():
            release_signals()
            if self.options.dry_run:
                raise SetupError("A dry run has nothing to gate. Leave out --dry-run, or the gate's options.")
            settings = self.options.settings(self.models)
            if self.gate.is_requested:
                return self._run_and_gate(settings, run_id, reports)
            return self._run(settings, run_id)

    def _run(self, settings: Settings, run_id: str) -> int:
        request = self._request(gate=None)
        with Store(settings.store, create=True) as store:
            return _run_batch(Batch(store, settings, request, run_id), self.options.json)

    def _run_and_gate(self, settings: Settings, run_id: str, reports: ReportFiles) -> int:
        gating = Gating(settings, asdict(self.gate), reports)
        request = self._request(gating.gate)
        with Store(settings.store, create=True) as store:
            gating.find_baseline(store, run_id, request.name)
            batch = Batch(store, settings, request, run_id)
            _run_batch(batch, self.options.json)
            console = err if self.options.json else out
            console.print()
            return gating.conclude(store, batch.info, console)

    def _request(self, gate: Gate | None) -> RunRequest:
        return RunRequest(
            sources=self.sources,
            agents=self.agents,
            query=self.query,
            trace_filter=self.options.filters.trace_filter(),
            force=self.options.force,
            watch=self.options.watch,
            cluster=self.options.cluster,
            insecure_cluster=self.options.insecure_cluster,
            gate=gate,
            replay=self.proof.replay,
            task_options=self.proof.containers.task_options(),
            name=self.options.name,
        )


def _dry_run(settings: Settings, request: RunRequest, json: bool) -> None:
    """Print what the run would do. Where there is no store, a temporary one is used, so that none is left behind."""
    has_store = (settings.store.expanduser() / STORE_MARKER).exists()
    with TemporaryDirectory() as scratch:
        root = settings.store if has_store else Path(scratch)
        with Store(root, create=True) as store:
            forecasts = Batch(store, settings, request).forecast()
    if json:
        for forecast in forecasts:
            print_json(asdict(forecast))
    else:
        _print_forecasts(forecasts, settings.max_cost)


def _print_forecasts(forecasts: Sequence[Forecast], max_cost: float | None) -> None:
    rows = (
        [row.agent, row.model, row.to_run, row.reused, row.not_judged, dollars(row.estimated_cost_usd)]
        for row in forecasts
    )
    print_table(["agent", "model", "to run", "reused", "nothing to judge", "estimate"], rows)
    cost = total_cost(forecasts)
    price = "at an unknown price: add it under [prices] in traceqa.toml" if cost is None else f"about {dollars(cost)}"
    print(f"\nTo run: {count(sum(row.to_run for row in forecasts), 'analysis')}, {price}.")
    if not cost:
        return
    if max_cost is None:
        say("The estimate assumes 4 turns each. --max-cost sets a hard cap.", "dim")
    elif cost > max_cost:
        say(f"That is over the cap of {dollars(max_cost)}, so expect analyses to be left undone.", "yellow")
    else:
        say("The estimate assumes 4 turns each.", "dim")


def _run_batch(batch: Batch, json: bool) -> int:
    """Show the progress and the summary. Returns the exit code that the run has without a gate."""
    is_gated = batch.request.gate is not None
    printed: set[str] = set()
    try:
        with _stopping_on_signals(batch), Progress(batch) as progress, closing(iter(batch)) as analyses:
            for analysis in analyses:
                progress.report(analysis)
                if json:
                    print_json(analysis)
                    printed.add(analysis.analysis_id)
    except KeyboardInterrupt:
        pass
    except RunStopped as error:
        say(f"Error: {error}", "red")
    finally:
        if json:  # Every planned analysis has a row, started or not.
            for analysis in batch.store.analyses(batch.info.run_id):
                if analysis.analysis_id not in printed:
                    print_json(analysis)
    print_passed_over(batch.info.passed_over, batch.info.passed_over_count)
    if batch.info.excluded_count and not is_gated:  # The gate's own output says it.
        say(f"Excluded: {excluded_files(batch.info)}", "dim")
    tally = print_summary(batch.store, batch.info, to_standard_error=json, with_table=not is_gated)
    if batch.info.state == "finished" and not tally.is_incomplete:
        return 0
    say(_how_to_go_on(batch.request, tally))
    return 3


def _how_to_go_on(request: RunRequest, tally: Tally) -> str:
    steps = []
    if tally.reasons["unreadable"]:
        steps.append("mend what cannot be read or leave it out with --exclude")
    if tally.reasons["missing"]:
        steps.append("have the eval run the trials that are missing")
    rerun = "run the same command"
    if request.force:
        rerun += " without --force"
    if tally.reasons["budget"]:
        rerun += ", with a higher --max-cost"
    return f"The run is incomplete. Finished work is kept: to go on, {', and '.join([*steps, rerun])}."


@contextmanager
def _stopping_on_signals(batch: Batch) -> Iterator[None]:
    """The first signal stops cleanly. The second leaves at once, and the next run clears up.

    A gated watch takes one more signal before those, since a signal is its usual way to ask for the gate's result.
    """

    def leave(*_: object) -> None:
        if err.is_terminal:
            os.write(2, _SHOW_CURSOR)
        os._exit(3)

    def stop(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, leave)
        with suppress(RuntimeError):  # The signal came in the middle of a write.
            say("Stopping, and removing the containers. Press Ctrl-C again to leave at once.")
        raise KeyboardInterrupt

    def end_watch(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, stop)
        batch.end_watch()
        with suppress(RuntimeError):  # The signal came in the middle of a write.
            say("Looking once more, and judging what is left. Press Ctrl-C again to stop without that.")

    is_gated_watch = batch.request.watch and batch.request.gate is not None
    first_handler = end_watch if is_gated_watch else stop
    previous_handlers = {number: signal.signal(number, first_handler) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
