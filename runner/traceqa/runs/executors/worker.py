"""What runs on a Dask worker. Its key, endpoint and engine come from its own environment."""

import io
import pickle
import secrets
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from queue import Empty, Queue
from typing import Literal

from distributed import get_worker, secede
from distributed.worker import thread_state

from traceqa.analysis.attempt import Attempt, FinishedAttempt
from traceqa.analysis.job import Job
from traceqa.analysis.replay_tools import ReplayAccess, ReplayRefused, Steps
from traceqa.core.errors import Inconclusive, SetupError, interrupted
from traceqa.core.result import Result
from traceqa.core.settings import Price, Redaction, SandboxSettings, Settings, load_settings
from traceqa.models.listed_prices import ListedPrice, listed_price
from traceqa.replay.options import TaskOptions
from traceqa.replay.plan import ReplayPlan
from traceqa.runs.executors.local import LocalExecutor
from traceqa.runs.executors.packed_task import PackedTask
from traceqa.workspace.packing import PackedContents
from traceqa.workspace.workspace import Workspace

_Action = Literal["reserve", "settle", "replied", "grade"]


@dataclass(frozen=True)
class WorkerTaskSettings:
    """How the workers of a run with --replay run and grade tasks."""

    options: TaskOptions
    full_marks: float
    score: str | None
    redact: Redaction


@dataclass(frozen=True)
class WorkerSettings:
    """All that a worker takes from the submitting side's settings. No key is among them."""

    run_id: str
    sandbox: SandboxSettings
    request_seconds: float
    openai_output_cap: str | None
    tasks: WorkerTaskSettings | None = None


@dataclass(frozen=True)
class WorkerTask:
    """One analysis, with all that a worker needs to run it."""

    settings: WorkerSettings
    analysis_id: str
    job: bytes  # It is pickled separately, so that an agent that cannot be loaded here gets a clear error.
    packed_workspace: bytes
    finding: Result | None
    has_budget: bool
    replay: tuple[PackedTask, ReplayPlan] | None = None  # The plan is redacted.


@dataclass(frozen=True)
class WorkerReply:
    """What a worker sends back when an analysis has ended."""

    finished: FinishedAttempt
    transcript_files: dict[str, bytes]
    attempt_id: str


@dataclass(frozen=True)
class WorkerMessage:
    """A worker's request for money or for a grading, or its report of a call's cost or of the first reply."""

    analysis_id: str
    action: _Action
    amount_usd: float
    attempt_id: str  # Dask starts an analysis again when its worker dies, and each attempt has its own id.
    worker_address: str
    steps: Steps = ()  # Those to grade without.


# A word and a message. The word is the reason why the budget refused, or for a grading "graded" or "refused".
# A reservation that is granted gets None.
_Answer = tuple[str, str] | None


@dataclass
class WorkerState:
    """This worker's part in one run."""

    executor: LocalExecutor
    settings: Settings
    stop: threading.Event = field(default_factory=threading.Event)
    answers: dict[str, Queue[_Answer]] = field(default_factory=dict)  # By attempt id.


_states: dict[str, WorkerState] = {}  # By run id.
_lock = threading.Lock()


def packed_bytes(workspace: Workspace) -> bytes:
    """The workspace as it is sent to a worker. A store's packed file goes as it is."""
    if isinstance(workspace.files, PackedContents):
        return workspace.files.path.read_bytes()
    output = io.BytesIO()
    workspace.pack_into(output)
    return output.getvalue()


def state_for(submitted: WorkerSettings) -> WorkerState:
    with _lock:
        if submitted.run_id not in _states:
            own = load_settings()
            sandbox = submitted.sandbox.model_copy(update={"base_image": own.sandbox.base_image})
            changes: dict[str, object] = {
                "sandbox": sandbox,
                "request_seconds": submitted.request_seconds,
                "openai_output_cap": submitted.openai_output_cap or own.openai_output_cap,
            }
            tasks = submitted.tasks
            if tasks:
                changes |= {"full_marks": tasks.full_marks, "score": tasks.score, "redact": tasks.redact}
            settings = own.model_copy(update=changes)
            state = WorkerState(LocalExecutor(settings, needs_engine=True), settings)
            if tasks:
                state.executor.allow_tasks(tasks.options, submitted.run_id, state.stop)
            _states[submitted.run_id] = state
        return _states[submitted.run_id]


def prepare(settings: WorkerSettings, model: str) -> list[str]:
    """Check that the model can run here, and return where this worker reaches it."""
    executor = state_for(settings).executor
    executor.prepare(model)
    return executor.endpoints(model)


def stop(run_id: str) -> None:
    """Interrupt the run's analyses on this worker."""
    state = _states.get(run_id)
    if state:
        state.stop.set()


def close(run_id: str) -> None:
    """Release what this worker holds for the run."""
    state = _states.pop(run_id, None)
    if state:
        state.executor.close()
        if state.executor.engine:
            state.executor.engine.sweep()  # A killed worker may have shared this engine.


def answer(run_id: str, attempt_id: str, given: _Answer) -> None:
    """Pass the submitting side's answer to the analysis that waits for it."""
    state = _states.get(run_id)
    if state and attempt_id in state.answers:
        state.answers[attempt_id].put(given)


class _SubmittingSide:
    """The budget and the scheduler, which stay on the machine that submitted the analysis."""

    def __init__(self, task: WorkerTask, stop: threading.Event) -> None:
        self.attempt_id = secrets.token_hex(8)
        self.answers: Queue[_Answer] = Queue()
        self._task = task
        self._stop = stop
        self._worker = get_worker()
        self._has_left_pool = False

    def _send(self, action: _Action, amount: float = 0.0, steps: Steps = ()) -> None:
        message = WorkerMessage(self._task.analysis_id, action, amount, self.attempt_id, self._worker.address, steps)
        # Dask's events can hold only plain values.
        self._worker.log_event(self._task.settings.run_id, list(astuple(message)))

    def reserve(self, amount: float) -> None:
        self._send("reserve", amount)
        refusal = self._wait_for_answer()
        if refusal:
            raise Inconclusive(*refusal)

    def grade_without(self, steps: Steps) -> str:
        if not self._has_left_pool:
            secede()  # The grading needs a worker's thread, and every one may be waiting as this one is.
            self._has_left_pool = True
        self._send("grade", steps=steps)
        word, message = self._wait_for_answer() or ("refused", "")
        if word != "graded":
            raise ReplayRefused(message)
        return message

    def _wait_for_answer(self) -> _Answer:
        while not self._stop.is_set():
            with suppress(Empty):
                return self.answers.get(timeout=0.25)
        raise interrupted()

    def settle(self, reserved: float, charged: float) -> None:
        self._send("settle", charged)

    def report_reply(self) -> None:
        self._send("replied")


def analyse(task: WorkerTask) -> WorkerReply:
    """Run one analysis in a temporary copy of its workspace."""
    state = state_for(task.settings)
    try:
        job: Job = pickle.loads(task.job)
    except Exception as error:
        raise SetupError(f"It cannot load the agent: {error!r}. Install what the agent imports there.") from None
    job = replace(job, price=_price_here(job.model, job.price, task, state))
    if job.second_model:
        job = replace(job, second_price=_price_here(job.second_model, job.second_price, task, state))
    stopped = threading.Event()
    submitter = _SubmittingSide(task, stopped)
    state.answers[submitter.attempt_id] = submitter.answers
    stop_when_cancelled(state, stopped)
    try:
        with tempfile.TemporaryDirectory(prefix="traceqa-") as scratch, ExitStack() as stack:
            replay = None
            if task.replay:
                packed, plan = task.replay
                replay = ReplayAccess(stack.enter_context(packed.unpacked()), plan, submitter.grade_without)
            packed_file = Path(scratch, "workspace")
            packed_file.write_bytes(task.packed_workspace)
            attempt = Attempt(
                job=replace(job, workspace=job.workspace.with_files(PackedContents(packed_file))),
                run_id=task.settings.run_id,
                folder=Path(scratch, task.analysis_id),
                stop=stopped,
                budget=submitter if task.has_budget else None,
                finding=task.finding,
                on_reply=submitter.report_reply,
                replay=replay,
            )
            finished = state.executor.analyse(attempt)
            transcript_files = {path.name: path.read_bytes() for path in attempt.folder.glob("*")}
            return WorkerReply(finished, transcript_files, submitter.attempt_id)
    finally:
        stopped.set()
        del state.answers[submitter.attempt_id]


def _price_here(model: str, submitted: Price | None, task: WorkerTask, state: WorkerState) -> Price | None:
    """A listed price depends on the model's address, which may be another on this worker."""
    if submitted and not isinstance(submitted, ListedPrice):
        return submitted
    price = listed_price(model, state.settings)
    if task.has_budget and not price:
        raise SetupError(f'A cap on cost needs the price of {model}. Add [prices."{model}"] to traceqa.toml.')
    return price


def stop_when_cancelled(state: WorkerState, stopped: threading.Event) -> None:
    """Set `stopped` once the run stops or Dask cancels the current task, as when the submitting side is killed."""
    worker = get_worker()
    key = thread_state.key

    def watch() -> None:
        while not stopped.wait(0.25):
            dask_task = worker.state.tasks.get(key)
            if state.stop.is_set() or not dask_task or dask_task.state == "cancelled":
                stopped.set()

    if state.stop.is_set():
        stopped.set()
    threading.Thread(target=watch, daemon=True).start()
