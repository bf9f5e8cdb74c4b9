"""The executor for a Dask cluster. Dask places the analyses, and redoes those of a worker that dies."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import Empty, Queue
from typing import Any
from urllib.parse import urlsplit

import dask.config
from distributed import Client, KilledWorker, Security
from distributed.comm import CommClosedError

from traceqa.analysis.attempt import Attempt, FinishedAttempt
from traceqa.analysis.replay_tools import ReplayRefused
from traceqa.core.addresses import is_loopback
from traceqa.core.errors import Inconclusive, RunStopped, SetupError, interrupted
from traceqa.core.logs import log
from traceqa.core.records import new_id
from traceqa.core.result import Result, add_costs
from traceqa.core.settings import Settings
from traceqa.core.text import count, folder_name, one_line
from traceqa.replay.errors import CannotRun
from traceqa.replay.options import TaskOptions
from traceqa.runs.executors import worker
from traceqa.runs.executors.budget_account import BudgetAccount
from traceqa.runs.executors.cluster_tasks import ClusterTaskRunner
from traceqa.runs.executors.executor import TaskRunner
from traceqa.runs.executors.packed_task import PackedTask
from traceqa.runs.executors.remote_call import JobPickler, remote_call, result_of
from traceqa.store.store import Store

_CONNECT_SECONDS = 10
_WORKERS_SECONDS = 60  # How long a cluster may have no workers.
_STOP_SECONDS = 10  # How long a worker has to answer a stop.
_WORKER_CHECK_SECONDS = 5

# What an analysis's thread waits for: a worker's message, or None when the analysis has ended.
_Inbox = Queue[worker.WorkerMessage | None]
_MessageHandler = Callable[[worker.WorkerMessage], None]


def _connect(address: str, insecure: bool) -> Any:
    address = address if "://" in address else f"tcp://{address}"
    is_encrypted = address.startswith("tls://")
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # They log tracebacks for what we report in words.
    try:
        if not (is_encrypted or insecure or is_loopback(urlsplit(address).hostname or "")):
            raise SetupError(
                f"Whoever can reach {address} can read your traces and run code on the workers. "
                "Use tls://, or pass --insecure-cluster if the network is yours alone."
            )
        security = Security(require_encryption=True) if is_encrypted else None
        # By default a client keeps its last 1,000 messages, and each of ours holds a workspace.
        with dask.config.set({"distributed.admin.low-level-log-length": 0}):
            return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, security=security)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SetupError(f"No Dask scheduler answers at {address}: {one_line(str(error))}") from error


class DaskExecutor:
    """Runs analyses on the workers of a Dask cluster. The store and the budget stay on this machine."""

    def __init__(self, address: str, settings: Settings, run_id: str, insecure: bool) -> None:
        self._worker_settings = worker.WorkerSettings(
            run_id, settings.sandbox, settings.request_seconds, settings.openai_output_cap
        )
        self._settings = settings
        self._client = _connect(address, insecure)
        self._endpoints: dict[str, list[str]] = {}
        self._inboxes: dict[str, _Inbox] = {}  # By analysis id.
        self._jobs = JobPickler()
        self._lock = threading.Lock()
        self._is_stopping = False
        try:
            threads = self._check_workers()
        except BaseException:
            self._client.close()
            raise
        self.slots: int = settings.jobs if "jobs" in settings.model_fields_set else threads
        self._client.subscribe_topic(run_id, self._deliver)

    def _check_workers(self) -> int:
        """Wait for a worker, and check that all have this version of traceqa. Returns how many threads they have."""
        try:
            self._client.wait_for_workers(1, timeout=_WORKERS_SECONDS)
        except TimeoutError:
            raise SetupError("The scheduler has no workers. Start some with `dask worker ADDRESS`.") from None
        self._on_every_worker(str)  # Any function will do, since each call checks the version.
        threads = self._client.nthreads()
        log.info(f"The cluster has {count(len(threads), 'worker')} and {count(sum(threads.values()), 'thread')}.")
        return int(sum(threads.values()))

    def _on_every_worker(self, work: Callable[[], Any]) -> list[Any]:
        run = remote_call(work)

        async def in_a_thread() -> Any:
            # On its event loop, the worker would miss its heartbeats while it builds the image.
            import asyncio

            return await asyncio.to_thread(run)

        try:
            replies = self._client.run(in_a_thread)
        except (OSError, CancelledError) as error:
            raise RunStopped(f"The cluster stopped answering: {one_line(str(error))}") from error
        return [result_of(reply) for reply in replies.values()]

    def _deliver(self, event: tuple[float, list[Any]]) -> None:
        _, fields = event
        message = worker.WorkerMessage(*fields)
        inbox = self._inboxes.get(message.analysis_id)
        if inbox:
            inbox.put(message)

    def endpoints(self, model: str) -> list[str]:
        with self._lock:
            if model not in self._endpoints:
                replies = self._on_every_worker(partial(worker.prepare, self._worker_settings, model))
                self._endpoints[model] = sorted({endpoint for reply in replies for endpoint in reply})
            return self._endpoints[model]

    def prepare(self, model: str) -> None:
        self.endpoints(model)

    def open_tasks(self, store: Store, options: TaskOptions, run_id: str, stop: threading.Event) -> TaskRunner:
        """It must come before any analysis, since a worker keeps the settings that it first gets for a run."""
        settings = self._settings
        tasks = worker.WorkerTaskSettings(options, settings.full_marks, settings.score, settings.redact)
        self._worker_settings = replace(self._worker_settings, tasks=tasks)
        return ClusterTaskRunner(store, self._worker_settings, partial(self._run_task_call, stop))

    def _run_task_call(self, stop: threading.Event, call: Callable[[], Any]) -> Any:
        try:
            outcome = self._call(call, new_id(), Queue(), stop)
        except KilledWorker:
            raise CannotRun("Each worker that ran the task died.") from None
        if outcome is None:
            raise interrupted()
        return outcome

    def close(self) -> None:
        with suppress(RunStopped, SetupError):
            if self._client.status == "running":
                self._on_every_worker(partial(worker.close, self._worker_settings.run_id))
        self._client.close()

    def analyse(self, attempt: Attempt) -> FinishedAttempt:
        analysis_id = attempt.folder.name
        account = BudgetAccount(attempt.budget) if attempt.budget else None
        self._inboxes[analysis_id] = Queue()
        try:
            call = partial(worker.analyse, self._worker_task(attempt))
            on_message = partial(self._act_on, attempt, account)
            inbox = self._inboxes[analysis_id]
            reply: worker.WorkerReply = self._call(call, analysis_id, inbox, attempt.stop, on_message, account)
            if reply.finished.result.turns:
                attempt.on_reply()  # The worker's report of the reply may arrive after its result.
            if account:
                account.switch_to(reply.attempt_id)
                result = reply.finished.result
                # The worker's last event may arrive after its result. With no cost, all that is reserved is charged.
                if result.cost_usd is not None:
                    account.settle(result.cost_usd - account.charged_usd)
                result.cost_usd = add_costs(result.cost_usd, account.lost_usd)
        except KilledWorker:
            return _after_workers_died(account)
        finally:
            del self._inboxes[analysis_id]
            if account:
                account.settle()
        attempt.folder.mkdir(exist_ok=True)
        for name, content in reply.transcript_files.items():
            (attempt.folder / folder_name(name)).write_bytes(content)
        return reply.finished

    def _call(
        self,
        call: Callable[[], Any],
        name: str,
        inbox: _Inbox,
        stop: threading.Event,
        on_message: _MessageHandler = lambda _: None,
        account: BudgetAccount | None = None,
    ) -> Any:
        """What the call returns on whichever worker takes it."""
        try:
            if self._client.status != "running":
                raise CancelledError
            # Dask answers a key that it still knows with the earlier result, so each call needs a new one.
            future = self._client.submit(remote_call(call), key=f"traceqa-{name}-{secrets.token_hex(4)}")
            future.add_done_callback(lambda _: inbox.put(None))
            self._wait(inbox, stop, on_message, account)
            return result_of(future.result())
        except (CancelledError, CommClosedError, ConnectionError, TimeoutError) as error:
            raise RunStopped("The connection to the Dask scheduler was lost.") from error

    def _worker_task(self, attempt: Attempt) -> worker.WorkerTask:
        replay = None
        if attempt.replay:
            with suppress(CannotRun):  # The task's files have gone since it was replayed.
                replay = (PackedTask.of(attempt.replay.task), attempt.replay.plan)
        return worker.WorkerTask(
            settings=self._worker_settings,
            analysis_id=attempt.folder.name,
            job=self._jobs.pickled(attempt.job),
            packed_workspace=worker.packed_bytes(attempt.job.workspace),
            finding=attempt.finding,
            has_budget=attempt.budget is not None,
            replay=replay,
        )

    def _wait(
        self, inbox: _Inbox, stop: threading.Event, on_message: _MessageHandler, account: BudgetAccount | None
    ) -> None:
        """Until the call has ended, act on its messages, and pass on a stop."""
        checked_at = time.monotonic()
        had_workers_at = checked_at
        stopped_at = None
        while True:
            with suppress(Empty):
                message = inbox.get(timeout=0.25)
                if message is None:
                    return
                on_message(message)
            if self._client.status != "running":
                raise CancelledError
            now = time.monotonic()
            if stop.is_set():
                self._stop_workers()
                stopped_at = stopped_at or now
                if now - stopped_at > _STOP_SECONDS:
                    raise interrupted()
            if now - checked_at > _WORKER_CHECK_SECONDS:
                checked_at = now
                live_workers = self._client.nthreads()
                if live_workers:
                    had_workers_at = now
                if account and account.worker_address not in live_workers:
                    account.settle()
                if now - had_workers_at > _WORKERS_SECONDS:
                    raise RunStopped(f"The cluster has had no workers for {_WORKERS_SECONDS} seconds.")

    def _act_on(self, attempt: Attempt, account: BudgetAccount | None, message: worker.WorkerMessage) -> None:
        if message.action == "replied":
            attempt.on_reply()
        elif message.action == "grade":
            self._answer(message, _grading(attempt, message))
        elif account:
            account.switch_to(message.attempt_id, message.worker_address)
            if message.action == "settle":
                account.settle(message.amount_usd)
            else:
                self._answer(message, account.reserve(message.amount_usd))

    def _answer(self, message: worker.WorkerMessage, answer: tuple[str, str] | None) -> None:
        with suppress(OSError):  # That worker has died, and Dask will find another.
            self._client.run(
                worker.answer,
                self._worker_settings.run_id,
                message.attempt_id,
                answer,
                workers=[message.worker_address],
                on_error="ignore",
            )

    def _stop_workers(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._client.run(worker.stop, self._worker_settings.run_id, on_error="ignore")


def _grading(attempt: Attempt, message: worker.WorkerMessage) -> tuple[str, str]:
    assert attempt.replay
    try:
        return "graded", attempt.replay.grade_without(tuple(message.steps))
    except (ReplayRefused, Inconclusive) as error:  # After a stop, the worker still sends what the analyst had found.
        return "refused", str(error)


def _after_workers_died(account: BudgetAccount | None) -> FinishedAttempt:
    cost_usd = None
    if account:
        account.switch_to("")
        cost_usd = account.lost_usd
    detail = "Each worker that took this analysis died."
    return FinishedAttempt(Result(outcome="error", reason="worker", detail=detail, cost_usd=cost_usd))
