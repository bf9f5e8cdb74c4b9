"""Reading and preparing traces, with no container."""

import os
import shutil
from pathlib import Path

from benchmarks.first_release import first_release
from benchmarks.measuring import Row, measured
from benchmarks.traces import trace, traces
from tests.sources.formats import inspect_eval
from tests.support import COMMAND, conversation, write


def _prepared(source, command=COMMAND):
    shutil.rmtree("out", ignore_errors=True)
    os.sync()
    return measured("prepare", source, "-o", "out", command=command)


def _archive(count):
    samples = ({"id": number, "messages": trace(number)["messages"]} for number in range(count))
    return inspect_eval(Path(f"log-{count}"), samples)


def preparing():
    for name, source_of in (("JSON Lines", traces), (".eval", _archive)):
        source = source_of(1000)
        few, more, many = _prepared(source_of(100)), _prepared(source_of(300)), _prepared(source)
        with first_release() as release:
            first = _prepared(source, release.command)
        origin = f"{1000 / many.seconds:.0f} and {1000 / first.seconds:.0f} traces/s, over 1,000 traces"
        measure = f"Rate of `prepare` from {name}, against the first release"
        yield Row(measure, first.seconds / many.seconds, "x", origin, at_least=1.5)
        origin = f"{many.peak_mib:.0f} and {few.peak_mib:.0f} MiB"
        yield Row(f"Its memory at 1,000 traces of {name}, against 100", many.peak_mib / few.peak_mib, "x", origin, 1.1)
        # With 100 traces, the work ends before the second process has grown to its size.
        origin = f"{many.peak_mib:.0f} and {more.peak_mib:.0f} MiB"
        yield Row("The same, against 300", many.peak_mib / more.peak_mib, "x", origin)


def one_large_trace():
    small, large = (_prepared(write("one.json", trace(0, 200 * times, 5_000_000 * times))) for times in (1, 10))
    origin = f"{large.seconds:.1f} s against {small.seconds:.1f} s"
    yield Row("Time for a trace of 50 MB, against 5 MB", large.seconds / small.seconds, "x", origin, 10)
    origin = f"{large.peak_mib:.0f} and {small.peak_mib:.0f} MiB"
    yield Row("Memory for the same", large.peak_mib / small.peak_mib, "x", origin, 10)


def hostile_text():
    """Repetitions of what each pattern for secrets and leads starts with, which would show any backtracking."""
    starts = [
        "sk-",
        "eyJ",
        "a://b:",
        "token=",
        'password="',
        "-----BEGIN PRIVATE KEY-----",
        "Bearer ",
        "mysql login ",
        "\x1b[m%41\\",
        "if x == (",
        "'",
        "do not read ",
        "echo x >> a;",
        "cat <<E $(",
        "rm test_*.py;",
    ]

    def seconds(size):
        texts = [start * (size // len(start)) for start in starts]
        actions = [action for text in texts for action in (text, ({"path": "a.py", "content": text}, text))]
        return _prepared(write("hostile.json", conversation("t", *actions, prompt=texts[-1]))).seconds

    small, large = seconds(50_000), seconds(500_000)
    yield Row(
        "Time for hostile text of ten times the size", large / small, "x", f"{large:.1f} s against {small:.1f} s", 10
    )


MEASURES = [preparing, one_large_trace, hostile_text]
