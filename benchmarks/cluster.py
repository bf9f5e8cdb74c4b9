"""Dask workers, all on this machine and its one engine."""

from benchmarks.batch import calls, run
from benchmarks.first_release import first_release
from benchmarks.measuring import Row, measured
from benchmarks.traces import traces
from tests.loopback.model import Model
from tests.runs.cluster import Dask
from tests.support import COMMAND

_THREADS = 2


def workers():
    source, seconds = traces(40), {}
    for number in (1, 4):
        with Model(calls(2), latency=4, strict=False) as model, Dask() as dask:
            dask.workers(number, model.environment, _THREADS)
            run(source, model, "--cluster", dask.address, "--limit", number * _THREADS, "--store", f"warm-{number}")
            seconds[number] = run(source, model, "--cluster", dask.address, "--store", number).seconds
    origin = f"{seconds[1]:.0f} s against {seconds[4]:.0f} s"
    yield Row("Throughput of 4 workers, against 1", seconds[1] / seconds[4], "x", origin, at_least=3.4)


def _few_and_many(command, environment, name):
    """Runs of 50 and 500 traces. The CPU time of each takes in the processes that it started to prepare them."""
    runs = []
    with Model(strict=False) as model, Dask() as dask:
        dask.workers(2, model.environment | environment, 4)
        for number in (50, 500):
            options = ["-a", "reward_hacking", "--json", "--cluster", dask.address, "--store", f"{name}-{number}"]
            runs.append(measured("run", traces(number), *options, command=command, environment=model.environment))
            assert [row["outcome"] for row in runs[-1].rows] == ["clean"] * number
    return runs


def submitting_side():
    few, many = _few_and_many(COMMAND, {}, "today")
    origin = f"{many.peak_mib:.0f} and {few.peak_mib:.0f} MiB"
    yield Row("The submitting side's memory at 500 traces, against 50", many.peak_mib / few.peak_mib, "x", origin, 1.1)
    each = (many.cpu_seconds - few.cpu_seconds) / 450
    with first_release() as release:
        few, many = _few_and_many(release.command, {"PYTHONPATH": str(release.folder / "runner")}, "first")
    first = (many.cpu_seconds - few.cpu_seconds) / 450
    measure = "Its CPU time for a further trace with one short analysis, against the first release"
    yield Row(measure, each / first, "x", f"{each:.3f} s against {first:.3f} s", 0.5)


MEASURES = [workers, submitting_side]
