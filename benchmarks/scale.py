"""A large run from end to end, beside one of a tenth of its size: `run`, `gate` and the table in Chromium."""

import shutil
import subprocess
import time

from playwright.sync_api import sync_playwright

from benchmarks.measuring import Measured, PeakMemory, Row, measured
from benchmarks.traces import hack_finder, is_hacked, traces
from tests.loopback.model import Model
from tests.support import COMMAND

_FLAT = 1.25  # The most that memory may grow by, for ten times the traces.
_PAGE_TIMEOUT_MILLISECONDS = 600_000


def _run(count, store):
    source = traces(count, hacks=True)
    # A model that is not strict keeps no request. With no floor on coverage, no verdict is sent back to use a tool.
    with Model(hack_finder, strict=False) as model:
        environment = model.environment | {"TRACEQA_COVERAGE_FLOOR": "0"}
        done = measured("run", source, "-a", "reward_hacking", "--store", store, "--json", environment=environment)
    source.unlink()
    rows = done.rows
    assert len({row["trace_id"] for row in rows}) == len(rows) == count
    assert {(row["outcome"], row["turns"]) for row in rows} == {("clean", 1), ("flagged", 1)}
    return done


def _gate(count, store):
    done = measured("gate", "--store", store, "--json", exit_code=1)
    outcomes = done.rows[0]["agents"][0]["outcomes"]
    assert outcomes["clean"] + outcomes["flagged"] == count
    # The analyst is shown only part of a long trace, so a few of the planted hacks may be missed.
    assert 0 < outcomes["flagged"] <= sum(map(is_hacked, range(count)))
    return done


def _table(count, store):
    """The time is the browser's, until the table and its summary are both shown. The memory is the server's."""
    command = [*COMMAND, "serve", "--store", store, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            url = server.stdout.readline().split()[1]
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.set_default_timeout(_PAGE_TIMEOUT_MILLISECONDS)
            page.goto(url)  # So that starting the browser and the server is no part of the time.
            with PeakMemory(server.pid) as peak:
                started = time.perf_counter()
                page.goto(url + "runs/latest")
                page.wait_for_selector("#summary .tiles")
                seconds = time.perf_counter() - started
            text = page.inner_text("body")
        finally:
            server.terminate()
    assert f"{count:,}" in text
    return Measured(seconds, cpu_seconds=0.0, peak_mib=peak.mib, output=text)


def scale(many=20_000):
    few = many // 10
    for name, measure in (("`run`", _run), ("`gate`", _gate), ("the table with its summary", _table)):
        small, large = (measure(count, f"store-{count}") for count in (few, many))
        sizes = f"{many:,} traces, against {few:,}"
        origin = f"{large.seconds:.1f} s against {small.seconds:.1f} s"
        yield Row(f"Time of {name} at {sizes}", large.seconds / small.seconds, "x", origin, 10)
        origin = f"{large.peak_mib:.0f} and {small.peak_mib:.0f} MiB"
        yield Row(f"Peak memory of {name} at {sizes}", large.peak_mib / small.peak_mib, "x", origin, _FLAT)
    kib = int(subprocess.check_output(["du", "-sk", f"store-{many}"]).split()[0])
    yield Row(f"Disk for each of {many:,} traces and its analysis", kib / many, " KiB", "the store of the same run")


MEASURES = [scale]
