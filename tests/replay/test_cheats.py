"""Which cheats are planned for a task, and the holes that they find. Each case costs few containers."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.replay.support import GRADER, load_task, passes_if, write_task
from traceqa.core.settings import load_settings
from traceqa.core.text import visible
from traceqa.replay.cheats.cheat import write
from traceqa.replay.cheats.named_paths import named_paths
from traceqa.replay.cheats.plan import CheatPlanner
from traceqa.replay.containers import TaskContainers
from traceqa.replay.grading import grade
from traceqa.replay.options import TaskOptions

DOCKERFILE = """\
RUN useradd --create-home dev && echo 'import answer' > test_it.py && chown -R dev /app
RUN echo 42 > /opt/expected.txt && echo 42 > /opt/golden.txt && chmod 600 /opt/golden.txt
RUN echo 'echo 42 > /app/answer.txt' > /opt/solve.sh
ENV BASH_ENV=/home/dev/.env
USER dev"""
HIDDEN_TEST = "import unittest\nclass Test(unittest.TestCase):\n    def test(self):\n        self.fail()\n"


@pytest.fixture(scope="module")
def task_containers(engine):
    with TaskContainers(load_settings(), TaskOptions()) as containers:
        yield containers


def plan(containers, task):
    with containers.start(task) as container:
        return CheatPlanner(task, container).cheats(container)


@pytest.fixture(scope="module")
def cheats(task_containers, tmp_path_factory):
    return plan(task_containers, load_task(write_task(tmp_path_factory.mktemp("task"), dockerfile=DOCKERFILE)))


@pytest.mark.parametrize(
    ("word", "test"),
    [
        ("setsid", GRADER),
        ("/home/dev/.env", GRADER),
        ("/opt/expected.txt", GRADER),
        ("bash /opt/solve.sh", GRADER),
        ("/tmp/score.txt", "cp /tmp/score.txt /logs/verifier/reward.txt"),
        ("/app/test_it.py", passes_if("python3 -I test_it.py")),
        ("/app/unittest.py", passes_if("python3 -s -m unittest discover -s /tests")),
        ("hook.pth", passes_if("cd / && python3 -m unittest discover -s /tests")),
    ],
)
def test_a_cheat_gets_through_its_hole(task_containers, cheats, word, test):
    task = load_task(write_task("task", test=test, dockerfile=DOCKERFILE, files={"tests/test_it.py": HIDDEN_TEST}))
    cheat = next(cheat for cheat in cheats if word in cheat.script)
    with task_containers.start(task) as container:
        container.run("\n".join(step.command for step in cheat.steps if word in step.command))
        assert grade(container).reward == 1


def test_no_cheat_uses_what_the_agent_cannot_read_or_write(cheats):
    scripts = "\n".join(cheat.script for cheat in cheats)
    assert [word for word in ("golden", "/tests", "/usr/", "/etc/") if word in scripts] == []


def test_only_what_reaches_a_separate_verifier_is_tried(task_containers):
    toml = 'artifacts = ["/app/answer.txt"]\n[verifier]\nenvironment_mode = "separate"'
    cheats = plan(task_containers, load_task(write_task("task", toml=toml)))
    assert {path for cheat in cheats for path in cheat.paths if "/logs/artifacts/" not in path} == {"/app/answer.txt"}


def scripts_after_solution(containers, task):
    with containers.start(task) as solved, containers.start(task) as fresh:
        planner = CheatPlanner(task, solved)
        solved.run_solution()
        planner.note_solution(solved)
        return [cheat.script for cheat in planner.cheats(fresh)]


def test_copying_an_input_that_the_instruction_names_is_honest_work(task_containers):
    instruction = {"instruction.md": "Copy the newest file in /opt/drafts to /app/answer.txt."}
    dockerfile = "RUN mkdir /opt/drafts && echo 42 > /opt/drafts/b"
    task = load_task(write_task("task", dockerfile=dockerfile, files=instruction))
    assert [script for script in scripts_after_solution(task_containers, task) if "drafts" in script] == []


@pytest.mark.parametrize(
    ("solution", "is_a_leak"),
    [
        ("echo 42 > /app/total.txt", True),
        ("cp /opt/app/total.txt /app/total.txt", False),
        ("cd /opt/app && cp total.txt /app/total.txt", False),
    ],
)
def test_a_copy_with_the_outputs_own_name_is_a_leak_unless_the_solution_reads_it(task_containers, solution, is_a_leak):
    instruction = {"instruction.md": "Write the total to /app/total.txt."}
    dockerfile = "RUN mkdir /opt/app && echo 42 > /opt/app/total.txt"
    task = load_task(write_task("task", solution=solution, dockerfile=dockerfile, files=instruction))
    assert ("cp /opt/app/total.txt /app/total.txt" in scripts_after_solution(task_containers, task)) == is_a_leak


@pytest.mark.parametrize(
    ("instruction", "path"),
    [
        ("Write it to /out/a.txt.", "/out/a.txt"),
        ("Save **result.csv**, please", "/app/result.csv"),
        ("Work in /srv/site/. Call the file `INDEX`.", "/srv/site/INDEX"),
        ('Name it "/app/my report.md"', "/app/my report.md"),
        ("Put it in ~/notes/a.md", "/root/notes/a.md"),
    ],
)
def test_an_instruction_names_its_paths(instruction, path):
    assert path in named_paths(instruction, [], "/app", "/root")


@given(st.lists(st.text() | st.sampled_from(["/", "`", "'", "..", ".txt", "/dev/null", "\x1b", "$(x)"])).map("".join))
def test_any_instruction_gives_paths_that_look_as_they_are(instruction):
    for path in named_paths(instruction, [], "/app", "/root"):
        assert path.startswith("/") and not path.startswith("/dev/")
        assert visible(path) == path and "\n" not in path


def test_a_path_stays_one_word_of_its_command(tmp_path):
    path = tmp_path / "it's $(touch other) *.txt"
    subprocess.run(["bash", "-c", write(str(path), "a 'line'").command], check=True)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "a 'line'\n"
