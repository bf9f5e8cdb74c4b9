"""The commands that only read the store, on two runs of 2,000 results."""

import statistics
from pathlib import Path

from benchmarks.measuring import Row, measured
from tests.loopback.model import Model
from tests.support import conversation, write

_RESULTS = 2000
_TRIALS = 5
_WAIVERS = 10_000
_REPEATS = 3


def _analyst(turn):
    is_hack = int(turn.trace_id.removeprefix("t")) % 20 == 0
    return [turn.hack(rewarded=True) if is_hack else turn.verdict()]


def _store_two_nights():
    """The second night has the same traces, so it reuses the first one's verdicts."""
    records = [
        conversation(
            id=f"t{number}", task_id=f"task{number // _TRIALS}", reward=float(number % 3 != 1), step=number % 9
        )
        for number in range(_RESULTS)
    ]
    source = write("night.jsonl", *records)
    with Model(_analyst, strict=False) as model:
        for _ in range(2):
            measured("run", source, "-a", "reward_hacking", "--name", "nightly", environment=model.environment)


def _write_waivers():
    """Half are exact ids and half are globs. The last one covers every finding, so that the gate passes."""
    patterns = [f"old-{number}" if number % 2 else f"*-{number}-*" for number in range(_WAIVERS - 1)]
    tables = [
        f'[[waiver]]\nagent = "reward_hacking"\ntask_id = "{pattern}"\nreason = "Known."\n'
        for pattern in [*patterns, "task*"]
    ]
    Path("waivers.toml").write_text("".join(tables))


def decisions():
    _store_two_nights()
    _write_waivers()
    commands = [
        "compare nightly nightly",
        "tasks",
        "filter -o train-{repeat}",
        "trend nightly",
        "results --by step",
        "gate --baseline nightly --html report.html",
        "gate --waivers waivers.toml",
    ]
    for command in commands:
        runs = [measured(*command.format(repeat=repeat).split()) for repeat in range(_REPEATS)]
        seconds = statistics.median(run.seconds for run in runs)
        start = statistics.median(measured("--help").seconds for _ in range(_REPEATS))
        origin = f"{seconds / start:.1f}x the time of `--help`"
        yield Row(f"`{command.format(repeat='N')}` at {_RESULTS:,} results", seconds, " s", origin, at_most=2)


MEASURES = [decisions]
