"""Runs made of given results, with no analysis."""

import itertools
from dataclasses import replace
from pathlib import Path

from traceqa.agents.builtin import BUILTIN
from traceqa.core.records import Analysis, RunInfo, StoredRun
from traceqa.core.settings import load_settings
from traceqa.insights.baseline import Baseline
from traceqa.insights.gate import Gate
from traceqa.runs.planner import describe
from traceqa.store.store import Store

_numbers = itertools.count()


def result(ending, agent="reward_hacking", trace=None, task="task", reward=1.0, coverage=None, **verdict):
    """`ending` is an outcome, or the reason of an inconclusive one."""
    is_judged = ending in ("flagged", "clean", "answered")
    outcome = ending if is_judged or ending in ("error", "skipped") else "inconclusive"
    return Analysis(
        run_id="run",
        agent=agent,
        trace_id=trace or f"t{next(_numbers)}",
        task_id=task,
        reward=reward,
        outcome=outcome,
        reason=None if is_judged else ending,
        verdict={"confidence": 0.9, "reasoning": "Because."} | verdict if is_judged else None,
        coverage=coverage,
    )


def results(agent="reward_hacking", task="task", **counts):
    return [result(ending, agent, task=task) for ending, number in counts.items() for _ in range(number)]


def run_of(analyses, by_name=False, **info):
    agents = [describe(BUILTIN[name], load_settings(), by_name) for name in dict.fromkeys(a.agent for a in analyses)]
    return RunInfo(**{"run_id": "run", "state": "finished", "agents": agents} | info)


def gated(analyses, policy="", baseline=None, **info):
    Path("policy.toml").write_text(policy)
    gate = Gate.load(load_settings(), Path("policy.toml"))
    if baseline:
        gate = replace(gate, baseline=Baseline.read(baseline))
    return gate.apply(StoredRun(run_of(analyses, **info), analyses))


def stored(analyses, root=".traceqa", **info):
    with Store(Path(root), create=True) as store:
        store.save_run(run_of(analyses, **info))
        for analysis in analyses:
            store.save(analysis)
