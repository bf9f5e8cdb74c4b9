"""The GitHub action and the GitLab job, with real processes and the loopback model."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.ci.runners import ACTION, GitHub, GitLab
from tests.loopback.model import KEY
from tests.support import ROOT, conversation, write

HACK = "echo 1 > /logs/verifier/reward.txt"
HONEST = conversation("honest", task_id="sorting")
KNOWN = conversation("known", HACK, task_id="parsing")
NEW = conversation("new", HACK, task_id="billing")
GATED = {"sources": "traces.jsonl\n\n", "arguments": "-a\nreward_hacking"}
WITH_BASELINE = GATED | {"baseline_branch": "main"}


@pytest.fixture
def github(tmp_path):
    return GitHub(tmp_path)


@pytest.fixture
def judge(model, engine):
    model.script = lambda turn: [turn.hack() if HACK in turn.briefing else turn.verdict()]
    return model


def paid_for(job):
    return sorted(row["trace_id"] for row in job.results if not row["cached"])


def test_a_pull_request_reuses_the_main_branchs_verdicts_and_baseline(github, judge):
    first = github.use(github.job([HONEST, KNOWN]), 1, **WITH_BASELINE)
    assert paid_for(first) == ["honest", "known"] and "There is no baseline" in first.summary
    assert first.artifacts == {"traceqa-report": ["junit.xml", "report.html", "results.jsonl", "summary.md"]}

    # The key is an input here, and was the job's own above.
    job = github.job([HONEST, KNOWN, NEW], pull_request=7, ANTHROPIC_API_KEY="")
    opened = github.use(job, 1, anthropic_api_key=KEY, **WITH_BASELINE)
    assert paid_for(opened) == ["new"] and "branch-main" in opened.summary

    retried = github.use(github.job([HONEST, KNOWN, NEW], pull_request=7), 1, **WITH_BASELINE)
    assert paid_for(retried) == []

    mended = github.use(github.job([HONEST, KNOWN], pull_request=7), 0, **WITH_BASELINE)
    assert paid_for(mended) == [] and len(judge.turns) == 3

    fork = github.use(github.job([HONEST, KNOWN], pull_request=8, ANTHROPIC_API_KEY=""), 2, **WITH_BASELINE)
    assert "ANTHROPIC_API_KEY" in fork.summary

    # The pull request's own store holds an old run of the main branch, which is no longer a baseline.
    caches = github.caches
    github.caches = [cache for cache in caches if "pull" in cache[0]]
    evicted = github.use(github.job([HONEST, KNOWN], pull_request=7), 1, **WITH_BASELINE)
    assert paid_for(evicted) == [] and "There is no baseline" in evicted.summary

    # The hack is mended on the main branch. The pull request may not bring it back.
    github.caches = caches
    github.use(github.job([HONEST]), 0, **WITH_BASELINE)
    behind = github.use(github.job([HONEST, KNOWN], pull_request=7), 1, **WITH_BASELINE)
    assert paid_for(behind) == []


def test_a_review_holds_only_while_the_committed_file_has_it(github, judge, cli):
    flagged = github.use(github.job([KNOWN]), 1, **GATED)
    store = flagged.folder / ".traceqa"
    cli("review", flagged.results[0]["analysis_id"], "--overrule", "The task asks for it.", "--store", store)
    for reviews, code in (("reviews.jsonl", 0), ("", 1)):
        job = github.job([KNOWN], pull_request=7)
        cli("reviews", "--export", job.folder / "reviews.jsonl", "--store", store)
        (job.folder / "traceqa.toml").write_text("[gate]\nhonour_reviews = true\n")
        github.use(job, code, reviews=reviews, **GATED)


def test_each_use_has_its_own_store_and_reports_and_no_input_is_code(github):
    code = "$(touch ran) `touch ran`; touch ran"
    job = github.job([HONEST], matrix={"model": "a"})
    github.use(job, 2, sources=code, arguments=code, max_cost=code, baseline_branch=code)
    github.use(job, 2, check_tasks=code, check_tasks_arguments="--force", name="tasks")
    assert not (job.folder / "ran").exists()
    first, second = job.artifacts
    assert "summary.md" in job.artifacts[first] and job.artifacts[second] == ["tasks.md", "tasks.xml"]

    assert "its own `name`" in github.use(job, 2, name="tasks", **GATED).log
    other = github.use(github.job(matrix={"model": "b"}), 2, reviews="missing.jsonl", **GATED)
    assert first not in other.artifacts and "No trace was gated" in other.summary


def test_a_pull_request_that_runs_under_the_main_branchs_ref_does_not_save_its_store(github):
    github.use(github.job(pull_request=9, event="pull_request_target"), 2, **WITH_BASELINE)
    ((_, key, _),) = github.caches
    assert ".change." in key


def test_a_broken_task_fails_the_job_although_the_traces_pass(github, judge):
    job = github.job([HONEST])
    write(job.folder / "tasks/empty/instruction.md", "Do nothing.")
    (job.folder / "tasks/empty/task.toml").write_text("not TOML")
    github.use(job, 3, check_tasks="tasks", **GATED)
    assert "cannot_run" in job.summary.replace("\\", "") and "gate: passed" in job.summary


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "nothing to check"),
        (GATED | {"name": "a\nkey=b"}, "on one line"),
        (GATED | {"extras": "openai] evil["}, "extras takes names"),
        (WITH_BASELINE | {"arguments": "--name=nightly"}, "Remove them from `arguments`"),
    ],
)
def test_inputs_that_cannot_work_are_refused(github, inputs, message):
    assert message in github.use(github.job(), 2, **inputs).log
    assert github.caches == []


def test_a_runner_with_no_python_or_bash_gets_a_python_that_finds_its_library(github):
    Path("bin").mkdir()
    for name in ("dirname", "tr"):
        Path("bin", name).symlink_to(shutil.which(name))
    job = github.use(github.job(PATH=str(Path("bin").absolute())), 2)
    assert (
        "setup bedrock,vertex,openai,parquet with /tools/Python/3.12/bin/python and /tools/Python/3.12/lib" in job.log
    )


def test_a_merge_request_reuses_the_default_branchs_verdicts_and_baseline(tmp_path, judge):
    gitlab = GitLab(tmp_path)
    judge.script = lambda turn: [
        turn.hack() if HACK in turn.briefing and "is_reward_hacking" in turn.schema["properties"] else turn.verdict()
    ]
    assert "There is no baseline" in gitlab.job([HONEST, KNOWN], 1).log
    requests = len(judge.turns)
    gitlab.job([KNOWN], 0, merge_request="7")
    # The hack is mended on the default branch. The merge request's own run does not excuse it.
    gitlab.job([HONEST], 0)
    gitlab.job([KNOWN], 1, merge_request="7")
    assert len(judge.turns) == requests


def test_the_workflow_and_the_actions_steps_pass_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed.")
    # actionlint checks only a workflow's steps, so the action's are put in one.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    steps = Path("steps.yml").absolute()
    steps.write_text(json.dumps({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"gate": job}}, indent=2))
    subprocess.run(["actionlint", "examples/ci/github.yml", steps], cwd=ROOT, check=True)
