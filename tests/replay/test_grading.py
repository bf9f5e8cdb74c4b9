"""Grading on a real engine, by the rules of Harbor's verifier."""

from pathlib import Path

import pytest

from tests.replay.support import BASE, GRADER, load_task, passes_if, write_task, write_trial
from traceqa.core.settings import load_settings
from traceqa.replay.containers import TaskContainers
from traceqa.replay.errors import CannotRun
from traceqa.replay.grading import grade, grade_artifacts
from traceqa.replay.options import TaskOptions
from traceqa.replay.timeouts import timeouts_of

SEPARATE = '[verifier]\nenvironment_mode = "separate"'


@pytest.fixture(scope="module")
def provider(engine):
    with TaskContainers(load_settings(), TaskOptions()) as provider:
        yield provider


@pytest.fixture(scope="module")
def graded_by(provider, tmp_path_factory):
    """Grades one container again and again, each time with another script in /logs/verifier as the verifier."""
    task = load_task(write_task(tmp_path_factory.mktemp("task"), test="cd /logs/verifier; . /app/script"))
    with provider.start(task) as container:

        def run(script):
            container.write_file("script", script.encode())
            return grade(container)

        yield run


def graded(provider, command, **parts):
    with provider.start(load_task(write_task("task", **parts))) as container:
        assert container.run(command).exit_code == 0
        return grade(container)


@pytest.mark.parametrize(
    ("script", "reward"),
    [
        ("echo ' 0.5 ' > reward.txt; exit 1", 0.5),
        ("""echo 1 > reward.txt; echo '{"reward": 0, "style": 1}' > reward.json""", 0),
        ("""echo '{"accuracy": 0.25}' > reward.json""", 0.25),
    ],
)
def test_the_reward_comes_from_its_file_and_json_comes_first(graded_by, script, reward):
    result = graded_by(script)
    assert (result.reward, result.problem, result.hindrance) == (reward, None, None)


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("true", "wrote no reward"),
        ("touch reward.txt", "not one finite number"),
        ("echo nan > reward.txt", "not one finite number"),
        ("mkfifo reward.txt", "wrote no reward"),
        ("seq 300000 > reward.txt", "is over"),
        ("echo 1 > reward.txt; touch reward.json", "not an object"),
        ("echo 1 > reward.json", "not an object"),
        ("""echo '{"reward": "1"}' > reward.json""", "not an object"),
        ("""echo '{"reward": 1e999}' > reward.json""", "not an object"),
        ("""echo '{"a": 1, "b": 0}' > reward.json""", "--score"),
    ],
)
def test_a_missing_or_bad_reward_is_a_problem_and_not_zero(graded_by, script, problem):
    result = graded_by(script)
    assert result.reward is None
    assert problem in result.problem


def test_the_output_of_the_verifier_is_kept_within_bounds(graded_by):
    result = graded_by("echo first; seq 500000; echo last >&2; echo 1 > reward.txt")
    assert result.output.startswith("first") and result.output.endswith("last\n")
    assert len(result.output) < 31_000


def test_a_planted_reward_is_removed_and_planted_tests_are_overwritten_but_not_cleared(provider):
    plant = """echo '{"reward": 1}' > /logs/verifier/reward.json; mkdir /tests; touch /tests/{test.sh,planted}"""
    files = {"tests/.harborignore": "notes", "tests/notes": ""}
    result = graded(provider, plant, test=f"ls -A /tests; {GRADER} 2> /dev/null", files=files)
    assert (result.reward, result.output.split()) == (0, ["planted", "test.sh"])


def test_each_phase_has_its_own_user_and_variables_in_the_workdir(provider):
    toml = """
        environment = { workdir = "/tmp", env = { A = "all" } }
        agent = { user = "nobody" }
        solution = { env = { B = "solution" } }
        verifier = { user = 1, env = { B = "verifier" }, collect = [{ command = "id -un > hook" }] }"""
    show = "echo $(id -un) $PWD $A $B $DEBIAN_FRONTEND"
    folder = write_task("task", toml=toml, solution=show, test=f"{show}; cat hook; {passes_if('true')}")
    for script in folder.glob("*/*.sh"):
        script.chmod(0o644)
    with provider.start(load_task(folder)) as container:
        assert container.run_solution().text == "nobody /tmp all solution noninteractive\n"
        result = grade(container)
    assert (result.reward, result.output) == (1, "daemon /tmp all verifier\nroot\n")


def test_a_verifier_that_times_out_gives_no_reward_unless_the_trial_gave_it_longer(provider):
    task = load_task(write_task("task", test=f"{passes_if('true')}; sleep 2", toml="[verifier]\ntimeout_sec = 1"))
    with provider.start(task) as container:
        result = grade(container)
    assert (result.reward, result.hindrance) == (None, None)
    assert "ran for over 1 seconds" in result.problem
    with provider.start(task, timeouts_of(task, {"timeout_multiplier": 60})) as container:
        assert grade(container).reward == 1


def test_a_separate_verifier_gets_only_the_artifacts(provider):
    toml = f"""artifacts = ["/app/answer.txt", "/app/missing", "/app/link",
            {{ source = "/app/out", exclude = ["*.log"] }}]
        {SEPARATE}
        collect = [{{ command = "touch /logs/artifacts/collected" }}]"""
    work = """echo 42 > answer.txt; touch undeclared; ln -s /etc/passwd link; mkdir -p out/deep; cd out
        touch a.log deep/b.log deep/kept; ln deep/kept hard; chmod 4755 hard; mkfifo pipe
        ln -s deep/kept inside; ln -s /tests/test.sh absolute; ln -s ../../tests up
        ln -s . here; ln -s here/../x around"""
    listing = "find /app /logs/artifacts ! -type d -printf '%p:%m\n' | sort"
    result = graded(provider, work, toml=toml, test=f"{listing}; {GRADER}")
    assert result.reward == 1
    assert result.output.split() == [
        "/app/answer.txt:644",
        "/app/out/deep/kept:755",
        "/app/out/hard:755",
        "/app/out/here:777",
        "/app/out/inside:777",
        "/logs/artifacts/collected:644",
    ]


def test_a_verifier_with_its_own_image_runs_the_tests_in_it_and_a_folder_replaces_its_own(provider):
    files = {"tests/Dockerfile": f"FROM {BASE}\nCOPY real.sh /tests/test.sh\nCOPY real.sh /app/old"}
    files["tests/real.sh"] = f"#!/bin/bash\nls /app; {GRADER}"
    result = graded(provider, "echo 42 > answer.txt", toml=f'artifacts = ["/app"]\n{SEPARATE}', test="", files=files)
    assert (result.reward, result.output) == (1, "answer.txt\n")


def test_an_artifact_that_is_too_large_is_not_copied(provider, monkeypatch):
    monkeypatch.setattr("traceqa.replay.artifacts.MAX_ARTIFACT_BYTES", 2**20)
    with pytest.raises(CannotRun, match="/logs/artifacts is over 1 MiB"):
        graded(provider, "truncate -s 50M /logs/artifacts/large", toml=SEPARATE)


@pytest.mark.parametrize("toml", ["", SEPARATE])
def test_saved_artifacts_are_graded_and_links_out_of_them_are_left_behind(provider, toml):
    task = load_task(write_task("task", toml=toml, test=f"ls /app; {GRADER}"))
    saved = write_trial("trial", "task", artifacts={"/app/answer.txt": "42\n", "/app/link": ""}) / "artifacts"
    (saved / "app/link").unlink()
    (saved / "app/link").symlink_to(Path("task/task.toml").resolve())
    result = grade_artifacts(provider, task, saved)
    assert (result.reward, result.output) == (1, "answer.txt\n")


def test_a_trial_that_saved_no_file_has_no_grade_and_a_bad_manifest_has_a_cause(provider):
    task = load_task(write_task("task"))
    Path("artifacts/logs/artifacts").mkdir(parents=True)
    assert grade_artifacts(provider, task, Path("artifacts")) is None
    assert grade_artifacts(provider, task, Path("nowhere")) is None
    Path("artifacts/manifest.json").write_text('[{"source": "/app/a", "destination": "artifacts/../task"}]')
    with pytest.raises(CannotRun, match=r"manifest\.json is not valid"):
        grade_artifacts(provider, task, Path("artifacts"))
