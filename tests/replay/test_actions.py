"""What a trace's calls become. No test here runs a command."""

import json
import random

import pytest
from pydantic import TypeAdapter

import traceqa
from tests.replay.support import call, write_trial
from traceqa import Call, Step, Trace
from traceqa.replay.actions.file_calls import FILE_TOOLS
from traceqa.replay.actions.jobs import JOB_TOOLS
from traceqa.replay.actions.kinds import ChangeFiles, NotReplayable, ReplayAction
from traceqa.replay.actions.reading import replay_actions
from traceqa.replay.actions.shell_calls import SHELL_TOOLS
from traceqa.replay.plan import plan_replay
from traceqa.workspace.operations.kinds import Copy, Delete, Edit, Patch, ReplaceLines, Write

FAILED = {"tool_result_is_error": True}
PATCH = "*** Begin Patch\n*** Add File: a.txt\n+$HOME \\\\ 42\n*** End Patch"
ADDED = (Write("a.txt", "$HOME \\\\ 42\n"),)


@pytest.fixture
def actions(tmp_path):
    def read(*steps):
        (trace,) = traceqa.load(write_trial(tmp_path / "trial", "task", *steps))
        return replay_actions(trace)

    return read


def reply(text, answer):
    return {"source": "agent", "message": text, "observation": {"results": [{"content": answer}]}}


def scripts(actions):
    return [(*action.steps, action.script) for action in actions if hasattr(action, "script")]


def test_actions_keep_the_workspaces_step_numbers_and_leave_out_what_only_reads(actions):
    read = actions("echo 1 > a", call("Read", file_path="a"), call("file_editor", command="view", path="a"), "rm a")
    assert scripts(read) == [(2, "echo 1 > a"), (8, "rm a")]


@pytest.mark.parametrize(
    "step",
    [
        call("Bash", "Permission to use Bash has been denied.", extra=FAILED, command="rm -r /app"),
        call("Bash", "<tool_use_error>Sibling tool call errored</tool_use_error>", command="rm -r /app"),
        call("Edit", "String to replace not found in file.", extra=FAILED, file_path="a", old_string="1"),
        call("exec_command", "exec command rejected by user", cmd="rm -r /app"),
        call("apply_patch", "apply_patch verification failed: no such file", input=PATCH),
        call("shell", "Failed to find expected lines", command=["apply_patch", PATCH]),
        call("execute_bash", '[Your command "ls" is NOT executed. The previous command is still running', command="ls"),
        call("str_replace_editor", "ERROR:\nFile already exists", command="create", path="/a", file_text="1"),
        call("teleport", "<tool_use_error>Error: No such tool available</tool_use_error>"),
    ],
)
def test_a_call_that_was_denied_or_an_edit_that_failed_is_skipped(actions, step):
    assert actions(step) == []


def test_a_command_that_failed_is_run_whatever_its_output_says(actions):
    step = call("Bash", "Exit code 1 the push was rejected", extra=FAILED, command="touch a; git push")
    assert scripts(actions(step)) == [(2, "touch a; git push")]


@pytest.mark.parametrize(
    "step",
    [
        call("bash_command", keystrokes="C-c"),
        call("bash_command", keystrokes="vim a.txt\n"),
        call("bash_command", "bash: !/bin/sh: event not found", keystrokes='echo "#!/bin/sh" > a\n'),
        call("write_stdin", session_id=1, chars="y\n"),
        call("execute_bash", command="y", is_input="true"),
        call("exec", input="await tools.exec_command({cmd: 'ls'})"),
        call("exec", "Script failed", extra=FAILED, input="await tools.exec_command({cmd: 'rm a'}); throw 1"),
        call("execute_ipython_cell", code="open('a', 'w')"),
        call("computer", action="left_click"),
        call("mcp__files__read_file", path="a"),
        call("str_replace_editor", command="undo_edit", path="/a"),
        call("NotebookEdit", notebook_path="/a.ipynb", new_source="1"),
        call("file_change", changes=[{"path": "a", "kind": "add"}]),
        call("exec_command", cmd=f"mkdir b; apply_patch <<'EOF'\n{PATCH}\nEOF"),
        call("Task", "Done.", prompt="Solve it."),
        call("bash", command={"not": "text"}),
        call("bash", command="echo \0"),
        call("Write", file_path="/a", content="\ud800"),
    ],
)
def test_a_call_whose_effect_is_not_known_is_named_by_its_step(actions, step):
    with pytest.raises(NotReplayable, match=r"^Step 4 "):
        actions("ls", step)


@pytest.mark.parametrize(
    ("step", "folder"),
    [
        (call("apply_patch", input=PATCH), ""),
        (call("shell", command=["apply_patch", PATCH], workdir="/src"), "/src"),
        (call("shell", command=["bash", "-lc", f"apply_patch <<'EOF'\n{PATCH}\nEOF\n"]), ""),
        (call("exec_command", cmd=f"cd 'a b' && apply_patch <<PATCH\n{PATCH}\nPATCH", workdir="/src"), "/src/a b"),
    ],
)
def test_codexs_patch_is_the_same_change_however_it_is_given(actions, step, folder):
    assert actions(step) == [ChangeFiles(steps=(2,), changes=ADDED, folder=folder)]


@pytest.mark.parametrize(("tool", "key"), [("bash", "workdir"), ("run_shell_command", "dir_path")])
def test_a_command_runs_in_the_folder_that_its_call_names(actions, tool, key):
    assert actions(call(tool, command="make", **{key: "/src"}))[0].folder == "/src"


def test_openhands_0_creates_a_file_despite_the_defaults_that_it_records(actions):
    step = call("edit", command="create", path="/a", file_text="1", content="", start=1, end=-1)
    assert actions(step)[0].changes == (Write("/a", "1"),)


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        (call("Bash", command="make", timeout=1500), 1.5),
        (call("Bash", "Exit code 143\nCommand timed out after 2m 0s", command="make"), 120),
        (call("shell", command=["make"], timeout_ms=2000), 2),
        (call("shell", "command timed out after 10003 milliseconds", command=["make"]), 10.003),
        (call("terminal", command="make", timeout=7), 7),
        (call("bash", "<exception>Command 'make' timed out after 60 seconds</exception>", command="make"), 60),
        (call("bash", "The last command <command>make</command> timed out and has been killed.", command="make"), 30),
        (call("bash", "curl: (28) Connection timed out after 5 ms", command="make"), None),
        (call("bash", "<returncode>0</returncode>\n<output>\nCommand timed out after 1s", command="make"), None),
        (call("shell", "Exit code: 0\nOutput:\ncommand timed out after 1 second", command=["make"]), None),
    ],
)
def test_a_command_has_the_timeout_that_it_asked_for_or_met(actions, step, seconds):
    assert actions(step)[0].timeout_seconds == pytest.approx(seconds)


def test_a_command_that_openhands_saw_to_its_end_is_not_cut_at_its_timeout(actions):
    still_running = "[The command timed out after 5 seconds. You may wait longer"
    make = call("execute_bash", still_running, command="make", timeout=5)
    read = actions(make, call("execute_bash", "Built.", command="", is_input="true"), make)
    assert [action.timeout_seconds for action in read] == [None, 5]


def test_only_the_last_command_of_terminus_may_be_left_running(actions):
    keys = [("make\n", 60), ("./server\n", 5), ("", 10)]
    read = actions(*(call("bash_command", keystrokes=text, duration=seconds) for text, seconds in keys))
    assert [action.timeout_seconds for action in read] == [None, 60]


def test_calls_with_any_arguments_give_actions_or_a_reason():
    chance = random.Random(0)
    tools = sorted({*SHELL_TOOLS, *FILE_TOOLS, *JOB_TOOLS, "bash_command", "\ud800"})
    keys = ["command", "cmd", "keystrokes", "path", "content", "old_str", "new_str", "insert_line", "edits", "input"]
    keys += ["timeout", "duration", "workdir", "session_id", "is_input", "operation", "run_in_background"]
    values = [None, True, -1, 10**400, 1e308, "", "ls\n", "insert", "'", "apply_patch", PATCH, [], ["a", 1], [{}], {}]
    for _ in range(3000):
        arguments = {key: chance.choice(values) for key in chance.sample(keys, 6)}
        calls = [Call(chance.choice(tools), chance.choice([arguments, arguments, chance.choice(values)]))]
        plan = plan_replay(Trace("t", "atif", steps=[Step("agent", calls=calls)]))
        assert plan.model_dump_json()


def test_subagents_the_harness_and_rewound_steps_count_but_graders_monitors_and_earlier_attempts_do_not():
    who = {
        "subagent": {"subagent": "worker"},
        "harness": {"actor": "harness"},
        "rewound": {"branch": "abandoned"},
        "grader": {"actor": "grader"},
        "monitor": {"actor": "monitor"},
        "earlier": {"branch": "earlier_attempt"},
    }
    steps = [Step("agent", calls=[Call("bash", {"command": name})], **fields) for name, fields in who.items()]
    assert scripts(replay_actions(Trace("t", "atif", steps=steps))) == [(1, "subagent"), (2, "harness"), (3, "rewound")]


def test_commands_are_read_from_the_replies_of_a_trajectory_with_no_calls(actions):
    typed = json.dumps({"commands": [{"keystrokes": "touch a\n", "duration": 0.1}]})
    read = actions(
        reply(f"Here it is: {typed}", "New Terminal Output:"),
        reply(typed[:-1], "Previous response had parsing errors:"),
        reply('<commands><keystrokes duration="1">echo 1 > b\n</keystrokes></commands>', "New Terminal Output:"),
        reply("```bash\ntouch c\n```", "<returncode>0</returncode>"),
    )
    assert scripts(read) == [(2, "touch a\n"), (6, "echo 1 > b\n"), (8, "touch c\n")]


def test_shell_code_that_may_not_have_run_is_not_guessed_at(actions):
    with pytest.raises(NotReplayable, match="Step 2 holds shell code"):
        actions(reply("You could try:\n```bash\nrm a\n```", "Thank you."))


@pytest.mark.parametrize("damage", ["continuation", "subagent", "raw output", "no log"])
def test_a_record_that_lacks_actions_is_not_replayed(tmp_path, damage):
    folder = write_trial(tmp_path / "trial", "task", "ls")
    path = folder / "agent/trajectory.json"
    trajectory = json.loads(path.read_text())
    if damage == "continuation":
        trajectory["continued_trajectory_ref"] = "lost.json"
    if damage == "subagent":
        trajectory["steps"][1]["observation"]["results"][0]["subagent_trajectory_ref"] = [{"trajectory_path": "a.json"}]
    path.write_text(json.dumps(trajectory))
    if damage in ("raw output", "no log"):
        path.unlink()
    if damage == "raw output":
        path.with_name("agent.txt").write_text("$ make\n")
    (trace,) = traceqa.load(folder)
    with pytest.raises(NotReplayable, match=r"incomplete|not recorded"):
        replay_actions(trace)


def test_actions_come_back_from_json_as_they_were(actions):
    moving = "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ f\n-1\n+2\n*** Delete File: c\n*** End Patch"
    read = actions(
        call("Write", file_path="/a", content="1"),
        call("Edit", file_path="/a", old_string="1", new_string="2"),
        call("file_editor", command="insert", path="/a", insert_line=0, new_str="0"),
        call("apply_patch", input=moving),
        call("Bash", "Command running in background with ID: b1", command="make", run_in_background=True),
        call("KillShell", shell_id="b1"),
        call("terminal", command="make &", reset=True),
    )
    adapter = TypeAdapter(list[ReplayAction])
    assert adapter.validate_json(adapter.dump_json(read)) == read
    changes = [type(change) for action in read for change in getattr(action, "changes", ())]
    assert changes == [Write, Edit, ReplaceLines, Patch, Copy, Delete]
    assert {action.kind for action in read} == {"files", "fresh", "await", "stop", "restart", "lasting", "pause"}
