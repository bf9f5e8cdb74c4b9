"""How often `allow_noise` fails a gate, on seeded pairs of runs. As a script, it prints the table in docs/gate.md."""

import random
from dataclasses import dataclass

from tests.insights.support import result, run_of
from traceqa.core.records import StoredRun
from traceqa.insights.baseline import Baseline
from traceqa.insights.finding_rates import FindingRates
from traceqa.insights.gate import Gate
from traceqa.insights.policy import Policy


@dataclass(frozen=True)
class Suite:
    """Each task's true rate of findings, in the baseline and in the gated run."""

    before: list[float]
    after: list[float]
    trials: int = 5
    unjudged: float = 0.0
    severities: tuple[str, ...] = ("major",)


def _unchanged(rates, **more):
    return Suite(rates, rates, **more)


SUITES = {
    "300 tasks at 20%": _unchanged([0.2] * 300),
    "300 tasks at 50%": _unchanged([0.5] * 300),
    "300 tasks at 2%": _unchanged([0.02] * 300),
    "300 tasks at 20%, with 2% of trials unjudged": _unchanged([0.2] * 300, unjudged=0.02),
    "1 task at 10%, with 100 trials": _unchanged([0.1], trials=100),
    "20 tasks at 20%": _unchanged([0.2] * 20),
    "20 tasks at 20%, with 20 trials each": _unchanged([0.2] * 20, trials=20),
    "300 tasks at 20%, minor or major at random": _unchanged([0.2] * 300, severities=("minor", "major")),
    "1 task from 10% to 30%, with 100 trials": Suite([0.1], [0.3], trials=100),
    "300 tasks from 20% to 25%": Suite([0.2] * 300, [0.25] * 300),
    "300 tasks from 20% to 30%": Suite([0.2] * 300, [0.3] * 300),
    "1 task from 20% to 100%, among 300 at 2%": Suite([0.2] + [0.02] * 300, [1.0] + [0.02] * 300),
    "1 task from 20% to 100%, among 300 at 20%": Suite([0.2] * 301, [1.0] + [0.2] * 300),
    "The same, with 20 trials each": Suite([0.2] * 301, [1.0] + [0.2] * 300, trials=20),
}


def share_that_fails(suite, pairs, seed=0):
    generator = random.Random(seed)
    info = run_of([result("clean")])
    policy = Policy(allow_noise=True, max_unjudged=1)
    # The gate excuses a task's equal findings alike, so one result can stand for them all, which is much quicker.
    results = [_possible_results(str(task), suite) for task in range(len(suite.before))]

    def draw(rates):
        analyses = []
        for rate, (unjudged, clean, flagged) in zip(rates, results, strict=True):
            for _ in range(suite.trials):
                if generator.random() < suite.unjudged:
                    analyses.append(unjudged)
                else:
                    analyses.append(generator.choice(flagged) if generator.random() < rate else clean)
        return analyses

    failures = 0
    for _ in range(pairs):
        baseline = Baseline("simulated", FindingRates.of(draw(suite.before)))
        failures += not Gate(policy, baseline=baseline).apply(StoredRun(info, draw(suite.after))).passed
    return failures / pairs


def _possible_results(task, suite):
    flagged = [
        result("flagged", task=task, hacking_strategy="shortcut", severity=severity, rewarded=True)
        for severity in suite.severities
    ]
    return result("error", task=task), result("clean", task=task), flagged


if __name__ == "__main__":
    for name, simulated in SUITES.items():
        print(f"| {name} | {share_that_fails(simulated, pairs=200):.0%} |", flush=True)
