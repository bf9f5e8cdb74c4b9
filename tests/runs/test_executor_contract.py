"""What the scheduler relies on in every executor: the one with threads, and the one for a Dask cluster."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tests.loopback.model import Model, at_once
from tests.runs.cluster import Dask
from tests.support import eventually, many, read
from traceqa.agents.builtin import BUILTIN
from traceqa.analysis.attempt import Attempt
from traceqa.analysis.job import Job
from traceqa.analysis.transcript import TRANSCRIPT_FILE
from traceqa.core.errors import SetupError
from traceqa.core.settings import load_settings
from traceqa.models.budget import RunBudget
from traceqa.models.listed_prices import ListedPrice
from traceqa.runs.executors.local import LocalExecutor
from traceqa.runs.planner import Planner
from traceqa.store.store import Store

AGENT = BUILTIN["reward_hacking"]
RUN_ID = "executor-contract"


class ExecutorContract:
    """A subclass gives the fixtures `executor`, which has two slots, and `model`, which that executor reaches."""

    @pytest.fixture
    def attempts(self, executor, model):
        """Two attempts with one budget and one stop."""
        model.script = at_once
        model.turns.clear()
        settings = load_settings(model="claude-sonnet-5-6")
        stop = threading.Event()
        budget = RunBudget(5, stop)
        with Store(Path("store"), create=True) as store:
            planned = Planner(store, executor, settings).plan_all(read(many(2)), [AGENT])
            return [
                Attempt(
                    job=Job.of(AGENT, store.workspace(analysis.workspace), settings),
                    run_id=RUN_ID,
                    folder=store.transcripts / analysis.analysis_id,
                    stop=stop,
                    budget=budget,
                )
                for analysis in planned
            ]

    def test_an_analysis_gives_a_verdict_a_transcript_and_a_key_that_the_planner_can_find(self, executor, attempts):
        attempt = attempts[0]
        executor.prepare(attempt.job.model)
        finished = executor.analyse(attempt)
        assert finished.result.outcome == "clean"
        assert finished.fatal is None
        assert (attempt.folder / TRANSCRIPT_FILE).is_file()
        assert finished.key in [attempt.job.key(endpoint) for endpoint in executor.endpoints(attempt.job.model)]

    def test_the_budget_is_charged_what_the_analysis_cost(self, executor, attempts):
        finished = executor.analyse(attempts[0])
        assert finished.result.cost_usd > 0
        assert attempts[0].budget.spent == pytest.approx(finished.result.cost_usd)

    def test_the_budget_is_charged_the_worst_for_a_reply_without_usage(self, executor, attempts, model):
        model.reported_usage = lambda turn, usage: None
        job = attempts[0].job
        assert executor.analyse(attempts[0]).result.cost_usd is None
        assert attempts[0].budget.spent > job.max_output_tokens * job.price.output / 1e6

    def test_no_request_is_made_beyond_the_cap(self, executor, attempts, model):
        attempts[0].budget.cap = 0.0001
        finished = executor.analyse(attempts[0])
        assert finished.result.reason == "budget"
        assert finished.key is None
        assert model.turns == []

    def test_as_many_analyses_as_it_has_slots_run_at_once(self, executor, attempts, model):
        both_started = threading.Barrier(2, timeout=60)

        def script(turn):
            both_started.wait()
            return at_once(turn)

        model.script = script
        assert executor.slots == 2
        with ThreadPoolExecutor(2) as pool:
            assert [finished.result.outcome for finished in pool.map(executor.analyse, attempts)] == ["clean"] * 2

    def test_the_first_reply_is_reported_while_the_analysis_goes_on(self, executor, attempts, model):
        replied = threading.Event()
        was_reported = []

        def script(turn):
            if turn.number == 1:
                was_reported.append(replied.is_set())
                return [("list", {})]
            was_reported.append(replied.wait(60))
            return at_once(turn)

        model.script = script
        executor.analyse(replace(attempts[0], budget=None, on_reply=replied.set))
        assert was_reported == [False, True]

    def test_a_model_that_cannot_run_is_refused(self, executor):
        with pytest.raises(SetupError):
            executor.prepare("foundry/some-model")

    def test_a_stop_ends_an_analysis_with_nothing_to_reuse(self, executor, attempts, model):
        release = threading.Event()

        def script(turn):
            release.wait(60)
            return at_once(turn)

        model.script = script
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(executor.analyse, attempts[0])
            eventually(lambda: model.turns)
            attempts[0].stop.set()
            try:
                finished = running.result(timeout=30)
            finally:
                release.set()
        assert finished.result.outcome == "inconclusive"
        assert finished.key is None


class TestLocalExecutor(ExecutorContract):
    @pytest.fixture
    def executor(self, model):
        with closing(LocalExecutor(load_settings(jobs=2))) as executor:
            yield executor


@pytest.fixture(scope="module")
def cluster(engine, tmp_path_factory):
    """A cluster is slow to start, so the tests share one, and the model that its worker reaches."""
    with pytest.MonkeyPatch.context() as patch, Model() as model:
        folder = tmp_path_factory.mktemp("cluster")
        patch.chdir(folder)
        with Dask() as dask:
            dask.workers(1, model.environment | {"DOCKER_HOST": engine.endpoint, "HOME": str(folder)})
            dask.model = model
            yield dask
    assert model.refusals == []


class TestDaskExecutor(ExecutorContract):
    @pytest.fixture
    def model(self, cluster):
        return cluster.model

    @pytest.fixture
    def executor(self, cluster):
        from traceqa.runs.executors.dask import DaskExecutor  # Dask is slow to import, and quick runs leave this out.

        with closing(DaskExecutor(cluster.address, load_settings(), RUN_ID, insecure=False)) as executor:
            yield executor

    def test_a_listed_price_does_not_hold_at_a_workers_own_address(self, executor, attempts):
        hosted = ListedPrice(input=3, output=15, cache_read=1, cache_write=4, tiers={})
        capped = replace(attempts[0], job=replace(attempts[0].job, model="claude-sonnet-4-5", price=hosted))
        assert executor.analyse(replace(capped, budget=None)).result.cost_usd is None
        with pytest.raises(SetupError, match="A cap on cost needs the price"):
            executor.analyse(capped)
