"""Preparing in several processes. Each test reads from an endless source until a process has taken part."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest

from tests.support import eventually, many, read
from traceqa.agents.builtin import BUILTIN
from traceqa.core.cores import usable_cores
from traceqa.core.errors import RunStopped
from traceqa.core.settings import Settings
from traceqa.core.trace import Step, Trace
from traceqa.runs.executors.local import LocalExecutor
from traceqa.runs.planner import Planner
from traceqa.store.store import Store
from traceqa.workspace.export import export_all
from traceqa.workspace.parallel import Preparation, in_parallel

needs_two_cores = pytest.mark.skipif(usable_cores() < 2, reason="No process is started on one core.")
TRACE = Trace("t", "test")
MOST_TRACES = 5000


def slowly(items):
    """A caller that is slower than its source, which is when processes are started."""
    for item in itertools.islice(items, MOST_TRACES):
        yield item
        time.sleep(0.01)


def children():
    """Each process is asked for its parent. The kernel's own lists are by thread, and a thread may end at any time."""
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # The process has just ended.
            _state, parent, *_ = Path("/proc", pid, "stat").read_bytes().rpartition(b") ")[2].split()
            if int(parent) == os.getpid():
                found.add(int(pid))
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def once_a_process_works(then):
    """The outcomes of the calls that `then` gives for the process's id, once one has answered."""
    pids = []

    def source():
        while not pids:
            yield Preparation(TRACE, os.getpid, is_costly=True)
        for call in then(pids[0]):
            yield Preparation(TRACE, call, is_costly=True, key="then")

    with closing(in_parallel(source(), Settings(jobs=2))) as outcomes:
        for preparation, outcome in slowly(outcomes):
            if preparation.key:
                yield outcome
            elif outcome != os.getpid():
                pids.append(outcome)


@needs_two_cores
def test_outcomes_keep_their_order_and_the_process_ends_with_them():
    before = children()
    assert list(once_a_process_works(lambda _: [partial(abs, number) for number in range(50)])) == list(range(50))
    assert children() <= before


@needs_two_cores
def test_a_calls_error_is_raised_in_its_place():
    outcomes = once_a_process_works(lambda _: [partial(abs, 1), partial(os.stat, "absent"), partial(abs, 2)])
    assert next(outcomes) == 1
    with pytest.raises(FileNotFoundError, match="absent"):
        next(outcomes)


def own_function():
    return os.getpid()


@needs_two_cores
def test_what_cannot_be_pickled_or_needs_a_users_module_stays_in_this_process():
    assert set(once_a_process_works(lambda _: [own_function, lambda: os.getpid()] * 5)) == {os.getpid()}


@needs_two_cores
def test_a_process_that_dies_stops_the_run():
    with pytest.raises(RunStopped, match="died"):
        list(once_a_process_works(lambda pid: [partial(os.kill, pid, signal.SIGKILL)] * 20))


@needs_two_cores
def test_no_process_starts_while_nothing_waits_for_the_traces():
    before = children()
    preparations = [Preparation(TRACE, os.getpid, is_costly=True)] * 80
    for _ in slowly(in_parallel(preparations, Settings(), is_awaited=lambda: False)):
        assert children() <= before


@needs_two_cores
def test_a_process_that_cannot_start_costs_nothing(monkeypatch):
    for executable in ("/bin/false", "/absent"):
        monkeypatch.setattr(sys, "executable", executable)
        outcomes = in_parallel([Preparation(TRACE, os.getpid, is_costly=True)] * 50, Settings())
        assert [pid for _, pid in slowly(outcomes)] == [os.getpid()] * 50


@pytest.mark.parametrize(("number", "is_costly", "jobs"), [(30, True, 8), (60, False, 8), (60, True, 1)])
def test_no_process_starts_for_few_traces_or_prepared_ones_or_one_job(number, is_costly, jobs):
    before = children()
    for _ in slowly(in_parallel([Preparation(TRACE, os.getpid, is_costly)] * number, Settings(jobs=jobs))):
        assert children() <= before


def test_a_trace_does_not_wait_for_the_next_and_a_sources_error_comes_after_it():
    has_first = threading.Event()

    def source():
        yield Preparation(TRACE, partial(abs, 1), is_costly=True)
        assert has_first.wait(60)
        raise LookupError

    outcomes = in_parallel(source(), Settings())
    assert next(outcomes)[1] == 1
    has_first.set()
    with pytest.raises(LookupError):
        next(outcomes)


@pytest.mark.parametrize(("characters", "most_ahead"), [(10, 5), (20_000_000, 1)])
def test_only_a_few_traces_are_read_ahead(characters, most_ahead):
    trace = Trace("t", "test", steps=[Step("agent", "x" * characters)])
    read_so_far = []

    def source():
        for number in range(20):
            read_so_far.append(number)
            yield Preparation(trace, partial(abs, number), is_costly=True)

    for _, number in slowly(in_parallel(source(), Settings())):
        assert len(read_so_far) <= number + most_ahead


SCRIPT_WITH_NO_GUARD = """
import itertools, os, time
from functools import partial
from traceqa.core.settings import Settings
from traceqa.core.trace import Trace
from traceqa.workspace.parallel import Preparation, in_parallel

print("started", file=open("starts.txt", "a"), flush=True)
calls = [os.getpid]
source = (Preparation(Trace("t", "test"), calls[-1], True) for _ in itertools.count())
for _, pid in in_parallel(source, Settings(jobs=2)):
    time.sleep(0.01)
    if pid != os.getpid() and len(calls) == 1:
        calls.append(partial(time.sleep, 600))
        print(pid, flush=True)
"""


@needs_two_cores
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_busy_process_ends_with_its_parent_whose_script_runs_only_once(how):
    Path("script.py").write_text(SCRIPT_WITH_NO_GUARD)
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        try:
            pid = int(parent.stdout.readline())
            time.sleep(0.3)  # The process takes one of the long calls meanwhile.
            parent.send_signal(how)
            parent.wait(60)
            eventually(lambda: not is_alive(pid))
        finally:
            parent.kill()
    assert Path("starts.txt").read_text() == "started\n"


@needs_two_cores
def test_processes_write_the_same_files():
    traces = read(many(200))
    for jobs in (1, 2):
        exported = export_all(traces, Path(f"out{jobs}"), Settings(jobs=jobs))
        assert [each.row["trace_id"] for each in (slowly(exported) if jobs == 2 else exported)] == [
            trace.id for trace in traces
        ]
    one, two = (
        {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*") if path.is_file()}
        for out in ("out1", "out2")
    )
    assert one == two


@pytest.mark.parametrize(
    ("groups", "files", "is_limited"),
    [
        ("0::/", {"cpu.max": "50000 100000"}, True),
        ("0::/", {"cpu.max": "max 100000"}, False),
        ("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"}, True),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "1000", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, True),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, False),
        ("", {}, False),
    ],
)
def test_a_quota_limits_the_cores(groups, files, is_limited):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert usable_cores(Path()) == (1 if is_limited else len(os.sched_getaffinity(0)))


@needs_two_cores
def test_a_run_stores_every_trace_in_order_and_a_rerun_writes_no_workspace():
    source = str(many(120))
    store = Path("store")

    def dry_run():
        with Store(store, create=True) as opened, closing(LocalExecutor(Settings())) as executor:
            planner = Planner(opened, executor, Settings(model="rules"))
            planned = planner.plan_all(read(source), [BUILTIN["reward_hacking"]])
            assert [analysis.trace_id for analysis in slowly(planned)] == [f"t{number}" for number in range(120)]
        return {path: path.stat().st_mtime_ns for path in store.glob("workspaces/*.packed")}

    first = dry_run()
    assert len(first) == 120
    assert dry_run() == first
