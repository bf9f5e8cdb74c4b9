"""Commands under a hangup, in an ASCII locale, and with control characters in what they print."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from tests.insights.support import result, stored
from tests.replay.support import write_task, write_trial
from tests.replay.test_replay_command import task_containers_running
from tests.support import COMMAND, conversation, eventually, write
from traceqa.core.trace import Trace
from traceqa.store.store import Store

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


def test_no_control_character_reaches_a_csv(cli):
    text = "a\x1b[2J\x00\x07\x9b\rb"
    analysis = result("flagged", trace=text, task=text, reasoning=text, quotes=[text])
    stored([analysis.model_copy(update={"detail": text, "evaluated_model": text, "metadata": {text: text}})])
    with Store(Path(".traceqa")) as store:
        store.save_trace("run", Trace(text, "chat"), workspace=None, metadata={"checkpoint": text})
    for command in (["results"], ["results", "--by", "checkpoint"]):
        assert cli(*command, "--format", "csv").out.replace("\r\n", "").replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "command",
    [
        ["replay", "trial", "--tasks", "tasks"],
        ["run", "trial", "--tasks", "tasks", "--replay", "-m", "rules", "-a", "reward_hacking"],
    ],
)
def test_closing_the_terminal_removes_the_task_containers(engine, tmp_path, command):
    task = write_task(tmp_path / "tasks/slow", toml=f'[environment.env]\nMARKER = "{tmp_path}"')
    write_trial("trial", task, "sleep 1000")
    terminal, its_end = pty.openpty()
    with subprocess.Popen([*COMMAND, *command], preexec_fn=lambda: os.login_tty(its_end)) as process:
        try:
            eventually(lambda: task_containers_running(engine, tmp_path), 120)
            os.close(its_end)
            os.close(terminal)
            process.send_signal(signal.SIGHUP)  # A shell sends one of its own.
            assert process.wait(60) in (3, 130)
        finally:
            process.kill()
    assert task_containers_running(engine, tmp_path) == []


def test_nohup_still_keeps_a_command_going(start):
    server = start("serve", "--port", "0", command=["nohup", *COMMAND])
    eventually(lambda: "Open" in server.log.read_text())
    server.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        server.wait(1)


def test_an_ascii_locale_changes_nothing_that_is_stored_or_written(cli, cli_process, monkeypatch):
    created = {"command": "create", "path": "/app/é.py", "file_text": "ü"}
    write("trâces/日本.json", conversation("é", created, "echo ü > /app/ñ.txt", task_id="tâche"))
    cli("prepare", "trâces", "-o", "expected")
    for name, value in ASCII_LOCALE.items():
        monkeypatch.setenv(name, value)
    cli_process("prepare", "trâces", "-o", "é")
    assert [path.relative_to("é") for path in sorted(Path("é").rglob("*"))] == [
        path.relative_to("expected") for path in sorted(Path("expected").rglob("*"))
    ]
    assert cli_process("ls", "trâces", "--json").rows == cli("ls", "trâces", "--json").rows
    stored([result("flagged", trace="é")], root="störe", name="nächtlich")
    assert "\\xe9" in cli_process("gate", "nächtlich", "--store", "störe", "--html", "é.html", code=1).out
