"""Analyses that run while nobody waits for them, as those of the web app do."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from traceqa.agents.agent import Agent
from traceqa.core.errors import TraceqaError
from traceqa.core.records import Analysis, TraceRecord
from traceqa.core.settings import Settings
from traceqa.runs.executors.local import LocalExecutor
from traceqa.runs.planner import Planner
from traceqa.runs.scheduler import Scheduler, Submission
from traceqa.store.store import Store


class BackgroundWork:
    """The executor and the scheduler that a server's runs share. An error has no caller, so it is kept for a page."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self.problems: dict[str, str] = {}  # The last one of each run, by its id.
        self._executor = LocalExecutor(settings)
        self.scheduler = Scheduler(store, self._executor, settings)
        store.reset_interrupted()  # Whatever an earlier server had under way ended with it.
        threading.Thread(target=self._build_image, daemon=True).start()

    def planner(self, run_id: str) -> Planner:
        return Planner(self.store, self._executor, self.settings, run_id)

    def start(
        self,
        run_id: str,
        agent: Agent,
        analyses: Sequence[Analysis],
        is_unattended: bool = False,
        on_analysis: Callable[[Analysis], None] | None = None,
    ) -> None:
        if not analyses:
            return

        def ended(analysis: Analysis) -> None:
            self._report_cap(analysis)
            if on_analysis:
                on_analysis(analysis)

        submission = Submission(
            run_id,
            [agent],
            is_unattended=is_unattended,
            on_analysis=ended,
            on_error=partial(self.report, run_id),
        )
        self.problems.pop(run_id, None)
        self.scheduler.submit(submission, analyses)

    def ask(self, run_id: str, agent: Agent, trace: TraceRecord) -> None:
        """Put a one-off question to a trace, unless it has been answered or is under way."""
        for earlier in self.store.analyses_about(run_id, [trace]):
            if earlier.agent == agent.name and (earlier.verdict or earlier.state in ("queued", "running")):
                return
        analysis = self.planner(run_id).plan_question(agent, trace)
        if analysis.state == "idle":
            self.start(run_id, agent, [analysis])

    def report(self, run_id: str, error: Exception) -> None:
        self.problems[run_id] = str(error) or repr(error)

    def close(self) -> None:
        self.scheduler.close()
        self._executor.close()

    def _report_cap(self, analysis: Analysis) -> None:
        if analysis.reason == "budget":
            self.problems[analysis.run_id] = f"{analysis.detail} To go on, restart the server with a higher --max-cost."

    def _build_image(self) -> None:
        """The first click then need not wait for the image. If the build fails, that click will say why."""
        with suppress(TraceqaError):
            if self._executor.engine:
                self._executor.engine.prepare()
