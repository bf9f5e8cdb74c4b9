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
        is_met = self.value <= self.at_most if self.at_most else self.value >= self.at_least
        target = f"at most {self.at_most:.3g}" if self.at_most else f"at least {self.at_least:.3g}"
        cells = [self.measure, f"{self.value:.3g}{self.unit}", target + self.unit, "yes" if is_met else "NO"]
        return f"| {' | '.join(cells)} | {self.origin} |"


@dataclass
class Measured:
    seconds: float
    peak_mib: float
    output: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.output.splitlines()]


def measured(*arguments, command=COMMAND, environment=None):
    """The peak is read from /proc, since a child's ru_maxrss starts from its parent's."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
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
        return Measured(seconds, peak / 1024, out.read())
