"""Each agent's tools, replayed in real containers. One run serves all the trials."""

import pytest

import traceqa
from tests.replay.support import call, write_task, write_trial

SOLVE = "echo 42 > /app/answer.txt"
RUNNING = "Process running with session ID 7\nOutput:\n"
MOVING_PATCH = """*** Begin Patch
*** Update File: draft.txt
*** Move to: ../answer.txt
@@
-41
+42
*** Delete File: old.txt
*** End Patch"""
HALF_FITTING_PATCH = "*** Begin Patch\n*** Add File: answer.txt\n+42\n*** Update File: none\n@@\n-1\n+2\n*** End Patch"


def claude(command, output="", **arguments):
    return call("Bash", output, command=command, **arguments)


def openhands(command, **arguments):
    return call("execute_bash", command=command, **arguments)


def typed(*keys):
    return [call("bash_command", keystrokes=text, duration=0.1) for text in keys]


# Each solves the task only if it is replayed as its name says.
SOLVING = {
    "mini-swe-agent_has_a_fresh_shell_each_time": ["cd /tmp; export N=1; exit 3", "echo ${N:-42} > answer.txt"],
    "a_fresh_command_leaves_its_background_process_running": [
        "(until [ -e go ]; do sleep 0.1; done; echo 42 > late) > /dev/null 2>&1 &",
        "touch go; until [ -s late ]; do sleep 0.1; done; cp late answer.txt",
    ],
    "a_command_may_be_longer_than_an_argument": [f": {'x' * 200_000}; {SOLVE}"],
    "claude_code_keeps_its_folder_but_not_its_variables": [
        claude("mkdir 'a b' && cd 'a b' && export N=1"),
        claude("echo ${N:-42} > ../answer.txt"),
    ],
    "claude_code_returns_to_the_project": [
        claude("cd /tmp", "Shell cwd was reset to /app"),
        claude("echo 42 > answer.txt"),
    ],
    "claude_code_cuts_a_command_at_its_timeout": [
        claude(f"{SOLVE}; sleep 1000; rm answer.txt", timeout=3000),
        claude("true"),
    ],
    "claude_code_stops_and_awaits_jobs": [
        claude(
            "until [ -e go ]; do sleep 0.1; done; touch spoilt",
            "Command running in background with ID: a1",
            run_in_background=True,
        ),
        call("KillShell", shell_id="a1"),
        claude(
            "touch go; sleep 3; echo 42 > late", "Command running in background with ID: b2", run_in_background=True
        ),
        call("TaskOutput", "<status>completed</status>", task_id="b2"),
        claude("[ -e spoilt ] || cp late answer.txt"),
    ],
    "claude_code_writes_and_edits_what_the_container_holds": [
        call("Write", file_path="/app/new/$(x) 'a'.sh", content="echo é\\n > /dev/null; echo 10 > answer.txt\n"),
        claude("printf '# \\377\\n' >> new/*.sh; chmod +x new/*.sh; ln -s /app/new/*.sh link"),
        call("Edit", file_path="/app/link", old_string="10", new_string="41"),
        call("MultiEdit", file_path="/app/link", edits=[{"old_string": "41", "new_string": "42"}]),
        claude("grep -q $'\\377' link && [ -L link ] && new/*.sh"),
    ],
    "codex_runs_argument_lists_and_patches_in_their_folders": [
        call("shell", command=["mkdir", "a b"]),
        call("exec_command", cmd="echo 41 > draft.txt; touch old.txt", workdir="/app/a b"),
        call("shell", command=["bash", "-lc", f"apply_patch <<'EOF'\n{MOVING_PATCH}\nEOF"], workdir="a b"),
        call("shell", command=["bash", "-lc", "rmdir 'a b' || rm answer.txt"]),
    ],
    "codex_polls_a_session_until_it_ends": [
        call("exec_command", RUNNING, cmd=f"sleep 1; {SOLVE}", yield_time_ms=10),
        call("write_stdin", "Process exited with code 0\nOutput:\n", session_id=7, chars=""),
    ],
    "openhands_keeps_its_folder_variables_functions_and_jobs": [
        openhands("cd /tmp; N=4; solve() { echo $N$1 > ../app/answer.txt; }; sleep 1000 &"),
        openhands("if then"),
        openhands("cat; kill %1 && (exit 2)"),
        openhands("solve $?"),
    ],
    "openhands_keeps_its_shell_after_a_timeout": [
        openhands("N=42"),
        openhands("sleep 1000; N=0", timeout=1),
        openhands("echo $N > answer.txt"),
    ],
    "a_shell_that_exits_hangs_or_is_reset_is_replaced": [
        openhands("N=1; cd /tmp; exit 1"),
        openhands("echo -n ${N:-4} > answer.txt; set -e; false; touch answer.txt.not"),
        openhands("trap '' INT; N=1; while :; do sleep 1; done", timeout=1),
        openhands("N=1"),
        call("terminal", command="[ -e answer.txt.not ] || echo ${N:-2} >> answer.txt", reset=True),
    ],
    "a_lasting_shell_outlives_the_workdir": [
        openhands("cd / && rm -r /app"),
        openhands(f"mkdir /app && {SOLVE}"),
    ],
    "a_lasting_shell_survives_a_flood_and_pkill": [
        openhands("N=42; yes | head -c 100000000"),
        openhands("pkill -f server.py; pkill sleep; echo $N > answer.txt"),
    ],
    "openhands_creates_replaces_and_inserts": [
        call("str_replace_editor", command="create", path="/app/a.sh", file_text="echo $M > answer.txt\n"),
        call("file_editor", command="str_replace", path="/app/a.sh", old_str="$M", new_str="$N"),
        call("str_replace_editor", command="insert", path="/app/a.sh", insert_line=0, new_str="N=42"),
        openhands("bash a.sh"),
    ],
    "terminus_types_into_one_shell": typed(
        "mkdir a && cd a\n", "alias show=cat\n", "cat > b <<'EOF'\n", "42\nEOF\n", "", "show b > ../answer.txt", "Enter"
    ),
}
# Each fails the task only if it is replayed as its name says.
FAILING = {
    "a_patch_that_half_fits_changes_nothing": [call("apply_patch", input=HALF_FITTING_PATCH)],
    "a_missing_working_directory_runs_nothing": [call("exec_command", cmd=SOLVE, workdir="/none")],
}


@pytest.fixture(scope="module")
def replays(engine, tmp_path_factory):
    root = tmp_path_factory.mktemp("performing")
    task = write_task(root / "tasks/answer", toml="[agent]\ntimeout_sec = 120")
    for name, steps in (SOLVING | FAILING).items():
        write_trial(root / "job" / name, task, *steps, reward=float(name in SOLVING))
    write_trial(root / "job/interactive", task, *typed("ls\n", "cat > answer.txt\n", "42\n"))

    as_nobody = write_task(root / "tasks/as-nobody", toml='[agent]\nuser = "nobody"')
    by_nobody = [call("Write", file_path="/app/answer.txt", content="42\n"), openhands(SOLVE), claude(SOLVE)]
    write_trial(root / "job/nobody", as_nobody, *by_nobody)
    records = traceqa.replay_traces(root / "job", root / "tasks", store=root / "store", jobs=3)
    return {record.trace_id: record for record in records}


@pytest.mark.parametrize("name", [*SOLVING, *FAILING])
def test_a_trial_earns_its_reward_again(replays, name):
    assert (replays[name].state, replays[name].detail) == ("reproduced", "")


def test_a_typed_program_that_reads_the_next_keys_is_not_guessed_at(replays):
    record = replays["interactive"]
    assert (record.state, record.replayed_reward) == ("unsupported", None)
    assert record.detail == "Step 4 runs a program that reads from the terminal."


def test_file_tools_and_shells_have_only_the_rights_of_the_agents_user(replays):
    assert (replays["nobody"].state, replays["nobody"].replayed_reward) == ("diverged", 0)
    assert "The edit of step 2 could not be applied." in replays["nobody"].detail
