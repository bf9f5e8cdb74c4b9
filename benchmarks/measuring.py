import contextlib
import json
import os
import re
import subprocess
import tempfile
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


def measured(*arguments, command=COMMAND, environment=None):
    """The peak is read from /proc, since a child's ru_maxrss starts from its parent's."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, cpu, peak = time.perf_counter(), _children_cpu_seconds(), 0
        process = subprocess.Popen(
            [*command, *map(str, arguments)], stdout=out, stderr=err, env=os.environ | (environment or {})
        )
        while process.poll() is None:
            with contextlib.suppress(OSError, TypeError):
                peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
            time.sleep(min(0.1, (time.perf_counter() - started) / 100))
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if process.returncode:
            raise RuntimeError(f"{arguments} ended with {process.returncode}: {err.read()[-2000:]}")
        return Measured(seconds, _children_cpu_seconds() - cpu, peak / 1024, out.read())
