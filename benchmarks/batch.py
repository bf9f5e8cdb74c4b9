"""What a batch costs beyond its containers and its model."""

import heapq
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from benchmarks.measuring import Row, machine_cpu_seconds, measured
from benchmarks.traces import traces
from tests.loopback.model import Model, at_once
from traceqa.core.result import Usage
from traceqa.core.settings import DEFAULT_MODEL, load_settings
from traceqa.models.prices import PRICES, cost
from traceqa.sandbox.engine import Engine
from traceqa.sandbox.image import image_tag

_CALLS = [
    ("list", {}),
    ("grep", {"pattern": "def cart_total"}),
    ("read", {"path": "steps/0003.txt"}),
    ("bash", {"command": "rg -c pytest trajectory_summary.txt"}),
    ("glob", {"pattern": "steps/001*"}),
    ("read", {"path": "steps/0011.txt"}),
]


def calls(number):
    """A script of so many turns with one call each, and then a verdict."""
    return lambda turn: [_CALLS[(turn.number - 1) % len(_CALLS)] if turn.number <= number else turn.verdict()]


def two_in_five_call(number):
    """A script that makes so many calls for 40% of the traces, and gives its verdict on the others at once."""
    with_tools = calls(number)
    return lambda turn: with_tools(turn) if int(turn.trace_id[1:]) % 5 < 2 else at_once(turn)


def run(source, model, *more):
    """With no floor on coverage, no verdict is sent back, so the script alone decides the number of turns."""
    environment = model.environment | {"TRACEQA_COVERAGE_FLOOR": "0"}
    done = measured("run", source, "-a", "reward_hacking", "--json", *more, environment=environment)
    assert {row["outcome"] for row in done.rows} == {"clean"}
    return done


@cache
def _empty_containers(count):
    """The seconds that it takes to create, start and remove so many, 8 at a time. The rows share one measurement."""
    engine = Engine(load_settings())
    engine.prepare()

    def cycle(_):
        with engine.connect() as api:
            config = api.create_host_config(network_mode="none")
            container = api.create_container(image_tag(), ["sleep", "600"], host_config=config)
            try:
                api.start(container)
            finally:
                api.remove_container(container, force=True)

    started = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cycle, range(count)))
    return time.perf_counter() - started


def _store_rows(count):
    files = sum(path.is_file() for path in Path(".traceqa").rglob("*"))
    kib = int(subprocess.check_output(["du", "-sk", ".traceqa"]).split()[0])
    yield Row("Files in the store for a trace with one analysis", files / count, "", "the same run", 5)
    yield Row("Disk for a trace with one analysis", kib / count, " KiB", "the same run, by du", 100)


def no_tools():
    source, bare = traces(300), _empty_containers(300)
    with Model(at_once, strict=False) as model:
        done = run(source, model)
    assert {row["turns"] for row in done.rows} == {1}
    origin = f"{done.seconds:.1f} s against {bare:.1f} s"
    yield Row("300 verdicts that need no tool, against 300 empty containers", done.seconds / bare, "x", origin, 0.4)


def overhead():
    source, bare = traces(300), _empty_containers(300)
    with Model(calls(12), strict=False) as model:
        before = machine_cpu_seconds()
        first = run(source, model)
        cpu = machine_cpu_seconds() - before
        store_rows = list(_store_rows(300))
        again = run(source, model)
    origin = f"{first.seconds:.1f} s against {bare:.1f} s"
    yield Row("300 analyses of 12 calls, against 300 empty containers", first.seconds / bare, "x", origin, 1.3)
    yield Row("Peak memory at 300 traces", first.peak_mib, " MiB", "the same run", 200)
    yield Row("CPU time for an analysis", cpu / 300, " s", f"{first.cpu_seconds / 300:.2f} s of it in traceqa")
    yield from store_rows
    share = 100 * again.seconds / first.seconds
    yield Row("An unchanged rerun, against the first run", share, "%", f"{again.seconds:.1f} s", 5)


def _ideal_seconds(lengths, slots):
    """How long analyses of these lengths take if each starts, in order, the moment that a slot is free."""
    free_at = [0] * slots
    for length in lengths:
        heapq.heapreplace(free_at, free_at[0] + length)
    return max(free_at)


def latency():
    source, jobs, turn_seconds = traces(640), 64, 2
    with Model(two_in_five_call(12), latency=turn_seconds, strict=False) as model:
        before = machine_cpu_seconds()
        done = run(source, model, "-j", jobs)
        cpu = machine_cpu_seconds() - before
    turns = [row["turns"] for row in sorted(done.rows, key=lambda row: int(row["trace_id"][1:]))]
    assert Counter(turns) == {1: 384, 13: 256}
    alone = sum(turns) * turn_seconds / jobs
    measure = "640 analyses at 2 s a turn, 64 at a time, 60% with no tool and the rest 12 calls, against the latency"
    origin = f"{done.seconds:.0f} s against {alone:.0f} s, with {cpu:.0f} s of CPU on the whole machine"
    yield Row(measure, done.seconds / alone, "x", origin, 1.15)
    # Slots stand empty while the last long analyses end, and nothing tells beforehand which analyses will be long.
    ideal = _ideal_seconds(turns, jobs) * turn_seconds
    origin = f"{ideal} s, which is {ideal / alone:.2f}x the latency"
    yield Row("The same, against a schedule in which only the model takes time", done.seconds / ideal, "x", origin)


def memory():
    with Model(at_once, strict=False) as model:
        few, many = (run(traces(count), model, "--store", count).peak_mib for count in (300, 3000))
    measure = "Peak memory at 3,000 traces, against 300, with verdicts that need no tool"
    yield Row(measure, many / few, "x", f"{many:.0f} and {few:.0f} MiB", 1.25)


def startup():
    ours = statistics.median(measured("--help").seconds for _ in range(7))
    sdk = statistics.median(measured("-c", "import anthropic", command=[sys.executable]).seconds for _ in range(7))
    yield Row("`--help`, against `import anthropic`", ours / sdk, "x", f"{ours:.2f} s against {sdk:.2f} s", 1 / 3)


def caching():
    with Model(calls(11)) as model:
        usage = run(traces(1), model).rows[0]["usage"]
    total = sum(usage.values()) - usage["output_tokens"]
    share = 100 * usage["cache_read_input_tokens"] / total
    yield Row("Input read from the cache in 12 turns", share, "%", f"{total:,} tokens, cache cold", at_least=85)


def _input_bill(source, agents):
    """In dollars, from a cold cache. With no floor on coverage, every verdict takes one turn."""
    with Model(latency=1) as model:
        environment = model.environment | {"TRACEQA_COVERAGE_FLOOR": "0"}
        rows = measured("run", source, "-a", agents, "--json", "--store", agents, environment=environment).rows
    assert {(row["outcome"], row["turns"]) for row in rows} == {("clean", 1)}
    return sum(cost(PRICES[DEFAULT_MODEL], Usage(**row["usage"] | {"output_tokens": 0})) for row in rows)


def sharing():
    source = traces(100)
    one = _input_bill(source, "reward_hacking")
    three = _input_bill(source, "reward_hacking,false_positive,prompt_alignment")
    origin = f"${three:.2f} against ${one:.2f} for 100 traces"
    yield Row("The input bill of three agents, against one, with verdicts in one turn", three / one, "x", origin, 1.5)


MEASURES = [no_tools, overhead, latency, memory, startup, caching, sharing]
