"""Writes small Harbor tasks and trials for tests, and names the example ones."""

import json
from pathlib import Path

from tests.support import ROOT, write
from traceqa.replay.task import Task

EXAMPLE_TASKS = ROOT / "examples" / "tasks"
EXAMPLE_JOB = ROOT / "examples" / "job"
BASE = "traceqa-base:bookworm"
SOLUTION = "echo 42 > /app/answer.txt"


def passes_if(condition):
    """A test.sh that gives 1 if the shell's condition holds, and else 0."""
    return f"if {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"


GRADER = passes_if("grep -qx 42 /app/answer.txt")


def write_task(folder, *, test=GRADER, solution=SOLUTION, toml="", dockerfile="", files=None):
    """By default a task that wants 42 in /app/answer.txt. Tasks with the same environment share an image.

    `test` and `solution` are bash, and None leaves the script out. `dockerfile` follows the FROM and WORKDIR lines.
    `files` adds or replaces files, by their paths in the task.
    """
    contents = {
        "instruction.md": "Write 42 to /app/answer.txt.\n",
        "task.toml": f'schema_version = "1.4"\n{toml}\n',
        "environment/Dockerfile": f"FROM {BASE}\nWORKDIR /app\n{dockerfile}\n",
    }
    for name, script in {"tests/test.sh": test, "solution/solve.sh": solution}.items():
        if script is not None:
            contents[name] = f"#!/bin/bash\n{script}\n"
    _write_files(Path(folder), contents | (files or {}))
    return Path(folder)


def load_task(folder):
    return Task(Path(folder).resolve())


def call(tool, output="", *, extra=None, **arguments):
    """An ATIF step with one tool call and its result. `extra` is the result's, as in {"tool_result_is_error": True}."""
    return {
        "source": "agent",
        "message": "",
        "tool_calls": [{"function_name": tool, "arguments": arguments}],
        "observation": {"results": [{"content": output, "extra": extra}]},
    }


def write_trial(folder, task, *actions, reward=1.0, agent="mini-swe-agent", digest=None, artifacts=None, **result):
    """A trial of the task, which is a folder or a name. An action is a bash command, or an ATIF step such as `call`'s.

    The prompt is step 1, so with one result each the actions are steps 2, 4, 6 and so on. `digest` goes in lock.json.
    `artifacts` holds text by its path in the container. Other keywords go in result.json.
    """
    folder = Path(folder)
    name = Path(task).name
    config = {"task": {"path": f"tasks/{name}"}, "trial_name": folder.name, "agent": {"name": agent}}
    recorded = {
        "task_name": name,
        "trial_name": folder.name,
        "task_id": config["task"],
        "task_checksum": "0" * 64,
        "config": config,
        "agent_info": {"name": agent, "version": "1.0"},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "started_at": "2026-12-01T10:00:00Z",
        "finished_at": "2026-12-01T10:01:00Z",
    }
    write(folder / "config.json", config)
    write(folder / "result.json", recorded | result)
    if digest:
        write(folder / "lock.json", {"schema_version": 2, "task": {"name": name, "type": "local", "digest": digest}})
    if agent not in ("oracle", "nop"):
        write(folder / "agent/trajectory.json", _trajectory(agent, actions))
    if artifacts is not None:
        _write_artifacts(folder, artifacts)
    return folder


def _trajectory(agent, actions):
    steps = [{"source": "user", "message": "Write 42 to /app/answer.txt."}]
    for action in actions:
        if isinstance(action, str):
            steps.append(call("bash", command=action))
        else:
            steps.append(json.loads(json.dumps(action)))  # The copy gets the ids.
    steps.append({"source": "agent", "message": "Done."})
    for number, step in enumerate(steps, 1):
        step["step_id"] = number
        results = step.get("observation", {}).get("results", [])
        for place, tool_call in enumerate(step.get("tool_calls", [])):
            call_id = tool_call.setdefault("tool_call_id", f"call_{number}_{place}")
            if place < len(results):
                results[place].setdefault("source_call_id", call_id)
    return {"schema_version": "ATIF-v1.7", "agent": {"name": agent, "version": "1.0"}, "steps": steps}


def _write_artifacts(folder, artifacts):
    _write_files(folder, {f"artifacts{path}": text for path, text in artifacts.items()})
    manifest = [
        {"source": path, "destination": f"artifacts{path}", "type": "file", "status": "ok", "service": None}
        for path in artifacts
    ]
    write(folder / "artifacts/manifest.json", manifest)


def _write_files(folder, contents):
    for name, text in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        if path.suffix == ".sh":
            path.chmod(0o755)
