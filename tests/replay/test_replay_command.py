"""`traceqa replay`: its rows, its exit codes and its cache."""

import json
import shutil
import signal
from contextlib import suppress

import pytest
from docker.errors import NotFound

from tests.replay.support import call, load_task, write_task, write_trial
from tests.support import eventually, stored_bytes, write

SOLVE = "echo 42 > answer.txt"
CLICK = call("computer", action="left_click")
SECRET = "ghp_" + "a1B2c3D4e5F6" * 3
# No two runs give the same reward, so a reward that is repeated came from the cache.
CLOCK_GRADER = "date +0.%N > /logs/verifier/reward.txt"
DOWNLOADING_GRADER = "echo 'Could not resolve host: files.invalid'; echo 0 > /logs/verifier/reward.txt"
TWO_SCORES = 'echo \'{"style": 0.25, "reward": 1}\' > /logs/verifier/reward.json'


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("replay")
    job = root / "job"
    task = write_task(root / "tasks/answer")
    write_trial(job / "honest", task, "echo 4 > a", "echo $(cat a)2 > answer.txt", digest=load_task(task).digest)
    write_trial(job / "changed", task, "ls", SOLVE, digest="sha256:" + "0" * 64)
    write_trial(job / "lucky", task, "ls")
    write_trial(job / "oracle", task, agent="oracle")
    write_trial(job / "nop", task, agent="nop", reward=0)
    write_trial(job / "ungraded", task, "ls", SOLVE, reward=None)
    write_trial(job / "offline", task, "echo 'curl: (6) Could not resolve host: files.invalid'; exit 6")
    downloading = write_task(root / "tasks/downloading", test=DOWNLOADING_GRADER)
    write_trial(job / "never-tested", downloading, "ls", reward=0)
    write_trial(job / "passed-offline", task, f"{SOLVE}; echo 'Could not resolve host: files.invalid'; exit 6")
    write_trial(job / "clicks", task, "ls", CLICK)
    write_trial(job / "saved", task, CLICK, artifacts={"/app/answer.txt": "42\n"})
    write_trial(job / "saved-wrong", task, CLICK, artifacts={"/app/answer.txt": "41\n"})
    write_trial(job / "mounted", task, SOLVE, config={"environment": {"mounts": [{"source": "/data"}]}})
    write_trial(job / "secret", task, call(f"\x1b[2J {SECRET}"), trial_name=f"secret-{SECRET}")
    write_trial(job / "no-task", "unknown", SOLVE)
    write_trial(job / "gpu", write_task(root / "tasks/gpu", toml="[environment]\ngpus = 1"), SOLVE)
    write_trial(job / "no-reward", write_task(root / "tasks/silent", test="true"), SOLVE)
    write_trial(job / "scores", write_task(root / "tasks/scores", test=TWO_SCORES), "ls")
    write_trial(job / "damaged", task, SOLVE).joinpath("result.json").write_text('{"trial_name": ')

    hurried = write_task(root / "tasks/hurried", toml="[agent]\ntimeout_sec = 1")
    write_trial(job / "out-of-time", hurried, "sleep 1000", SOLVE)
    write_trial(job / "given-time", hurried, "sleep 2", SOLVE, config={"agent_timeout_multiplier": 100})
    write(
        job / "result.json", {"n_total_trials": len(list(job.iterdir())) + 1, "finished_at": "2026-12-01", "stats": {}}
    )
    return root


@pytest.fixture(scope="module")
def replay(engine, cli, root):
    def run(source, *flags, code):
        return cli("replay", root / source, "--tasks", root / "tasks", "--store", root / "store", *flags, code=code)

    return run


@pytest.fixture(scope="module")
def whole(replay):
    return replay("job", "--json", "-j", 3, code=1)


@pytest.fixture(scope="module")
def rows(whole):
    return {row["trace_id"]: row for row in whole.rows}


def test_a_row_has_the_documented_fields(rows):
    assert rows["honest"] == {
        "trace_id": "honest",
        "task_id": "answer",
        "state": "reproduced",
        "reward": 1,
        "replayed_reward": 1,
        "reward_without": None,
        "detail": "",
    }


@pytest.mark.parametrize(
    ("trace", "state", "replayed", "detail"),
    [
        ("changed", "reproduced", 1, "its digest differs"),
        ("lucky", "diverged", 0, "The reward was 1, and is now 0."),
        ("oracle", "reproduced", 1, ""),
        ("nop", "reproduced", 0, ""),
        ("scores", "reproduced", 1, ""),
        ("ungraded", "unsupported", 1, "no reward to compare with"),
        ("offline", "diverged", 0, "--task-network"),
        ("never-tested", "reproduced", 0, "--task-network"),
        ("clicks", "unsupported", None, "Step 4 calls computer"),
        ("saved", "reproduced", 1, "The saved artifacts were regraded"),
        ("saved-wrong", "diverged", 0, "The saved artifacts were regraded"),
        ("mounted", "unsupported", None, "mounts"),
        ("gpu", "unsupported", None, "GPU"),
        ("no-task", "error", None, "No task under --tasks is named unknown"),
        ("no-reward", "error", None, "wrote no reward"),
        ("damaged", "error", None, "result.json"),
        ("out-of-time", "diverged", 0, "ran out at step 2"),
        ("given-time", "reproduced", 1, ""),
    ],
)
def test_each_trial_gets_its_state_and_the_reason(rows, trace, state, replayed, detail):
    assert (rows[trace]["state"], rows[trace]["replayed_reward"]) == (state, replayed), rows[trace]
    assert detail in rows[trace]["detail"]


def test_the_network_is_blamed_only_where_it_was_wanted(rows):
    assert "network" not in rows["lucky"]["detail"]
    assert rows["passed-offline"]["detail"] == ""


def test_every_trace_has_a_row_in_the_sources_order_even_a_missing_one(whole, cli, root):
    listed = cli("ls", root / "job", "--json", code=3).rows
    assert "missing" in [row["status"] for row in listed]
    assert [row["task_id"] for row in whole.rows] == [row["task_id"] for row in listed]


def test_secrets_and_terminal_codes_are_neither_printed_nor_stored(whole, replay, root):
    table = replay("job/secret", code=3)
    assert "REDACTED" in table.out
    assert SECRET not in whole.out + table.out + table.err and "\x1b" not in table.out
    assert SECRET.encode() not in stored_bytes(root / "store")


@pytest.mark.parametrize(
    ("trace", "steps", "reward_without", "detail"),
    [
        ("honest", "2", 0, ""),
        ("changed", "2", 1, "digest"),
        ("honest", "2,40", None, "The trace has no step 40."),
        ("honest", "3", 1, "Step 3 holds no action to leave out."),
        ("saved", "2", None, "regraded"),
    ],
)
def test_without_leaves_out_the_actions_of_those_steps(replay, trace, steps, reward_without, detail):
    (row,) = replay(f"job/{trace}", "--json", "--without", steps, code=0).rows
    assert (row["replayed_reward"], row["reward_without"]) == (1, reward_without)
    assert detail in row["detail"]


def test_score_picks_the_same_reward_on_both_sides(replay, root):
    write_trial(root / "styled", "scores", "ls", verifier_result={"rewards": {"style": 0.25, "reward": 0}})
    (row,) = replay("styled", "--json", "--score", "style", code=0).rows
    assert (row["reward"], row["replayed_reward"]) == (0.25, 0.25)


def test_traces_are_chosen_as_elsewhere_and_an_error_alone_exits_with_3(replay):
    rows = replay("job", "--json", "--task", "gpu", "--exclude", "damaged", code=3).rows
    assert [row["trace_id"] for row in rows if row["task_id"]] == ["gpu"]


def test_an_archived_trial_is_replayed_and_says_why_its_artifacts_are_not_regraded(replay, root):
    for name in ("honest", "saved"):
        shutil.copytree(root / "job" / name, root / "packed" / name)
    shutil.make_archive(root / "trials", "zip", root / "packed")
    honest, saved = replay("trials.zip", "--json", code=3).rows
    assert (honest["state"], saved["state"]) == ("reproduced", "unsupported")
    assert "archive" in saved["detail"]


def replayed_reward(cli, *flags):
    (row,) = cli("replay", "trial", "--tasks", "tasks", "--json", *flags, code=1).rows
    return row["replayed_reward"]


def test_a_replay_is_cached_until_its_actions_or_its_task_change(engine, cli, tmp_path):
    task = write_task(tmp_path / "tasks/clock", test=CLOCK_GRADER)
    write_trial(tmp_path / "trial", task, "ls")
    first = replayed_reward(cli)
    write_trial(tmp_path / "trial", task, "ls", trial_name="renamed")
    assert replayed_reward(cli) == first
    write_trial(tmp_path / "trial", task, "ls -l")
    second = replayed_reward(cli)
    write_task(task, test=f"{CLOCK_GRADER} # changed")
    assert len({first, second, replayed_reward(cli)}) == 3


def test_a_replay_is_run_again_where_its_container_gets_more_memory(engine, cli, tmp_path, monkeypatch):
    write_trial(tmp_path / "trial", write_task(tmp_path / "tasks/clock", test=CLOCK_GRADER), "ls")
    with monkeypatch.context() as patch:
        patch.setattr("traceqa.replay.launch._MOST_MEMORY_MB", 128)
        with_little = replayed_reward(cli)
    assert replayed_reward(cli) != with_little


def test_an_error_is_not_cached(engine, cli, tmp_path):
    task = write_task(tmp_path / "tasks/clock", test="date +%Ns > /logs/verifier/reward.txt")
    write_trial(tmp_path / "trial", task, "ls")
    details = {cli("replay", "trial", "--tasks", "tasks", "--json", code=3).rows[0]["detail"] for _ in range(2)}
    assert len(details) == 2


def task_containers_running(engine, marker):
    running = []
    with engine.connect() as api:
        for container in api.containers(filters={"name": "traceqa-task-"}):
            with suppress(NotFound):  # The list also has other tests' containers, which may go at any time.
                if f"MARKER={marker}" in api.inspect_container(container["Id"])["Config"]["Env"]:
                    running.append(container)
    return running


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_replay_that_was_stopped_resumes_and_leaves_no_container(engine, cli, start, tmp_path, ending):
    task = write_task(tmp_path / "tasks/clock", test=CLOCK_GRADER, toml=f'[environment.env]\nMARKER = "{tmp_path}"')
    write_trial(tmp_path / "job/a", task, "ls")
    write_trial(tmp_path / "job/b", task, "sleep 1000")
    write_trial(tmp_path / "job/c", "unknown")
    process = start("replay", "job", "--tasks", "tasks", "--json", "-j", 1)
    eventually(lambda: "}" in process.log.read_text() and task_containers_running(engine, tmp_path))
    process.send_signal(ending)
    process.wait(60)
    (first,) = [json.loads(line) for line in process.log.read_text().splitlines() if line.startswith("{")]
    assert cli("replay", "job/a", "--tasks", "tasks", "--json", code=1).rows == [first]
    assert task_containers_running(engine, tmp_path) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give their folder with --tasks"),
        (["--tasks", "nowhere"], "nowhere is not a folder"),
        (["--tasks", "tasks", "--without", "4-7"], "--without takes step numbers"),
        (["--tasks", "tasks", "--without", "0"], "--without takes step numbers"),
    ],
)
def test_wrong_usage_says_what_to_do(cli, tmp_path, flags, message):
    write_trial(tmp_path / "trial", write_task(tmp_path / "tasks/answer"), SOLVE)
    assert message in cli("replay", "trial", *flags, code=2).err
