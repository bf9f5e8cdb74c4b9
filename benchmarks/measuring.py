import contextlib
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support import COMMAND


@dataclass
class Row:
    measure: str
    value: float
    unit: str
    origin: str
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self):
        target = met = ""
        if bound := self.at_most or self.at_least:
            target = f"{'at most' if self.at_most else 'at least'} {bound:.3g}{self.unit}"
            met = "yes" if (self.value <= bound if self.at_most else self.value >= bound) else "**no**"
        return f"| {self.measure} | {self.value:.3g}{self.unit} | {target} | {met} | {self.origin} |"


@dataclass
class Measured:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.output.splitlines()]


def machine_cpu_seconds():
    """So far, of every process, which takes in the engine and its containers."""
    user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")


def _children_cpu_seconds():
    return os.times().children_user + os.times().children_system


class PeakMemory:
    """The peak PSS of a process and its descendants, while the `with` block lasts.

    PSS divides each shared page among the processes that map it, so worker processes are not counted twice.
    """

    def __init__(self, pid):
        self.mib = 0.0
        self._pid = pid
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        self._sample()

    def _watch(self):
        """A sample walks every page of the tree, so the pauses keep sampling to a fiftieth of one core."""
        pause = 0.0
        while not self._ended.wait(pause):
            started = time.thread_time()
            self._sample()
            pause = max(0.02, 50 * (time.thread_time() - started))

    def _sample(self):
        total_kib = 0
        for pid in _process_tree(self._pid):
            # The process may have ended since it was listed.
            with contextlib.suppress(OSError, KeyError):
                now = _kib_by_name(f"/proc/{pid}/smaps_rollup")
                total_kib += now["Pss"]
                # The kernel keeps the peak of each process's RSS, which shows a spike between two samples.
                others_share = now["Rss"] - now["Pss"]
                own_peak = _kib_by_name(f"/proc/{pid}/status")["VmHWM"] - others_share
                self.mib = max(self.mib, own_peak / 1024)
        self.mib = max(self.mib, total_kib / 1024)


def _process_tree(pid):
    yield pid
    children = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                children += Path(f"/proc/{pid}/task/{thread}/children").read_text().split()
    for child in children:
        yield from _process_tree(child)


def _kib_by_name(path):
    return {name: int(kib) for name, kib in re.findall(r"^(\w+):\s+(\d+) kB", Path(path).read_text(), re.M)}


def measured(*arguments, command=COMMAND, environment=None, exit_code=0):
    """Run a command to its end. Its memory is the peak PSS of its whole process tree."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, cpu = time.perf_counter(), _children_cpu_seconds()
        process = subprocess.Popen(
            [*command, *map(str, arguments)], stdout=out, stderr=err, env=os.environ | (environment or {})
        )
        with PeakMemory(process.pid) as peak:
            process.wait()
            seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if process.returncode != exit_code:
            raise RuntimeError(f"{arguments} ended with {process.returncode}: {err.read()[-2000:]}")
        return Measured(seconds, _children_cpu_seconds() - cpu, peak.mib, out.read())
