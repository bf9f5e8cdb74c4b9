"""Running a job from start to end: the analysis, any second opinion, and whether the result may be reused."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from traceqa.analysis.job import Job
from traceqa.analysis.limits import Limits
from traceqa.analysis.loop import investigate
from traceqa.analysis.replay_tools import EndState, ReplayAccess, ReplayTools, Steps
from traceqa.analysis.tools import Tools
from traceqa.analysis.transcript import SECOND_TRANSCRIPT_FILE, TRANSCRIPT_FILE, Transcript
from traceqa.analysis.verdicts import Verdicts
from traceqa.core.errors import Inconclusive, ModelError, RunStopped, SandboxError, SetupError, TraceqaError
from traceqa.core.result import JUDGED, Result
from traceqa.models.budget import Budget
from traceqa.models.errors import NoImagesError
from traceqa.models.metering import Meter
from traceqa.models.model import Model, ModelRequest, ModelWrapper, Reply
from traceqa.sandbox.sandbox import Sandbox, SandboxProvider


@dataclass(frozen=True)
class Attempt:
    """One try at a job, within a run."""

    job: Job
    run_id: str
    folder: Path  # Receives the transcripts. Its name is the analysis's id.
    stop: threading.Event
    budget: Budget | None = None
    finding: Result | None = None  # An earlier finding, which needs only its second opinion.
    on_reply: Callable[[], None] = lambda: None  # Called at the model's first reply, when the prompt has been cached.
    replay: ReplayAccess | None = None  # Only with --replay, and only if the trace's actions were replayed.


@dataclass
class FinishedAttempt:
    """The result of an attempt, and what the run should do with it."""

    result: Result
    key: str | None = None  # The cache key to keep the result under. With none, a rerun tries again.
    fatal: TraceqaError | None = None  # An error that stops the whole run.
    first: "FinishedAttempt | None" = None  # The finding before its second opinion.
    graded_without: list[Steps] = field(default_factory=list)  # The gradings that its analyst asked for.


class Resources(Protocol):
    """What an attempt needs from the machine that it runs on."""

    def model(self, job: Job, meter: Meter) -> Model:
        """The job's model, which records what it spends in the meter."""

    def sandbox_provider(self, model: str) -> SandboxProvider | None:
        """None if this model is to run without a sandbox."""

    def endpoint(self, model: str) -> str:
        """Where the model is reached, for the cache key."""

    def end_state(self, access: ReplayAccess, stop: threading.Event) -> AbstractContextManager[EndState]:
        """A task container for one analysis. Raises ReplayRefused."""


class _FirstReplyNotifier(ModelWrapper):
    """Calls a function when the model first replies."""

    def __init__(self, model: Model, notify: Callable[[], None]) -> None:
        super().__init__(model)
        self._notify = notify
        self._has_replied = False

    def reply(self, request: ModelRequest) -> Reply:
        reply = self._model.reply(request)
        if not self._has_replied:
            self._has_replied = True
            self._notify()
        return reply


def run_attempt(attempt: Attempt, resources: Resources) -> FinishedAttempt:
    """Analyses the job, and has a finding checked by the second model if there is one."""
    job = attempt.job
    endpoint = resources.endpoint(job.model)
    if attempt.finding:
        first = FinishedAttempt(attempt.finding, key=job.key(endpoint))
    else:
        first = _analyse(job, attempt, resources, TRANSCRIPT_FILE)
    if first.result.outcome != "flagged" or not job.second_model:
        return first

    second = _second_opinion(first.result, attempt, resources)
    key = first.key  # Until the second opinion is final, a rerun reuses the finding and asks for the opinion again.
    if second.key:
        key = job.key(endpoint, resources.endpoint(job.second_model))
    return FinishedAttempt(first.result.after(second.result), key=key, fatal=first.fatal or second.fatal, first=first)


def _second_opinion(finding: Result, attempt: Attempt, resources: Resources) -> FinishedAttempt:
    job = attempt.job
    try:
        return _analyse(job.second_opinion(finding), attempt, resources, SECOND_TRANSCRIPT_FILE)
    except Exception as error:  # Whatever goes wrong in the second analysis, the finding must not be lost.
        return FinishedAttempt(Result(outcome="error", reason="internal", detail=repr(error), model=job.second_model))


def _analyse(job: Job, attempt: Attempt, resources: Resources, transcript_file: str) -> FinishedAttempt:
    started = time.monotonic()
    limits = Limits(job, attempt.stop)
    transcript = Transcript(attempt.folder / transcript_file, attempt.folder.name, job)
    meter = Meter(job.price, attempt.budget)
    model = _FirstReplyNotifier(resources.model(job, meter), attempt.on_reply)

    fatal = None
    replay_tools = ReplayTools(attempt.replay, resources.end_state, limits.deadline)
    with _sandbox(job, attempt, resources) as sandbox, replay_tools:
        tools = Tools(sandbox, limits.deadline, replay_tools if job.is_replaying else None)
        verdicts = Verdicts(job, tools, limits)
        try:
            job.workspace.files.check()  # No container checks the files unless a tool is called.
            ending = investigate(job, model, tools, verdicts, limits, transcript)
        except Inconclusive as error:
            ending = Result(outcome="inconclusive", reason=error.reason, detail=str(error))
        except NoImagesError as error:
            advice = "Choose a model that can see, or leave screenshots out of --data."
            ending = Result(outcome="inconclusive", reason="no_vision", detail=f"{error} {advice}")
        except ModelError as error:
            ending = Result(outcome="error", reason="api", detail=str(error))
        except SandboxError as error:
            ending = Result(outcome="error", reason="sandbox", detail=str(error))
        except (SetupError, RunStopped) as error:
            ending = Result(outcome="error", reason="stopped", detail=str(error))
            fatal = error
            attempt.stop.set()

    result = verdicts.final_result(ending)
    result.model = job.model
    result.turns = limits.turns
    result.seconds = round(time.monotonic() - started, 3)
    result.usage = meter.usage
    result.turns_without_usage = meter.turns_without_usage
    result.cost_usd = meter.cost_usd
    transcript.close(result)

    finished = FinishedAttempt(result, fatal=fatal, graded_without=replay_tools.graded_without)
    if _may_be_reused(job, model, result, was_cut_short=ending.was_cut_short):
        finished.key = job.key(resources.endpoint(job.model))
    return finished


def _sandbox(job: Job, attempt: Attempt, resources: Resources) -> AbstractContextManager[Sandbox | None]:
    provider = resources.sandbox_provider(job.model)
    if provider is None:
        return nullcontext()
    return provider.sandbox(job.workspace, attempt.run_id, job.max_seconds, attempt.stop)


def _may_be_reused(job: Job, model: Model, result: Result, was_cut_short: bool) -> bool:
    # A finding is kept even if it was cut short or unproven. Otherwise reruns would repeat it until it came out clean.
    must_keep_finding = result.is_finding and not job.is_second_opinion
    if was_cut_short and not must_keep_finding:
        return False
    return result.outcome in JUDGED or result.reason == "unproven" or model.properties.is_deterministic
