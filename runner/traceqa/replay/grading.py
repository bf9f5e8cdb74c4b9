"""Running a task's verifier as Harbor does, and reading the reward that it writes."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from traceqa.core.jsonutil import number
from traceqa.core.text import one_line
from traceqa.replay import artifacts
from traceqa.replay.container import ROOT, TaskContainer, TaskFileError
from traceqa.replay.containers import TaskContainers
from traceqa.replay.errors import CannotRun
from traceqa.replay.launch import VERIFIER_LOGS
from traceqa.replay.task import Task
from traceqa.replay.task_config import variables_of
from traceqa.replay.timeouts import MAX_SECONDS, Timeouts, timeouts_of

_REWARD_JSON = f"{VERIFIER_LOGS}/reward.json"
_REWARD_TEXT = f"{VERIFIER_LOGS}/reward.txt"
_OUTPUT = f"{VERIFIER_LOGS}/test-stdout.txt"
_MAX_REWARD_BYTES = 2**20


@dataclass(frozen=True)
class Grade:
    """What a verifier gave. Its texts are the task's own, and are not redacted."""

    reward: float | None  # None is an error, never 0, and `problem` says why.
    output: str  # The start and the end of what the verifier printed.
    problem: str | None = None
    # Set if the build, a command or the verifier ran into a limit of ours, above all a missing network. If the reward
    # is then not the expected one, that is no fault of the task or the trace: it is `cannot_run` with this cause.
    hindrance: str | None = None


class _NoReward(Exception):
    """Why the verifier gave no reward."""


def grade(container: TaskContainer) -> Grade:
    """Grade the container as it is now. A shared verifier changes it, and leaves /tests in it. Raises CannotRun."""
    task = container.task
    for hook in task.config.verifier.collect:
        container.run(hook.command, _user(container, hook.user), timeout=hook.timeout_sec or None)
    if not task.config.verifier.is_separate:
        return _verify(container)
    with container.containers.start_verifier(task, container.timeouts) as verifier:
        artifacts.copy_artifacts(container, verifier)
        result = _verify(verifier)
    return replace(result, hindrance=container.hindrance() or result.hindrance)


def grade_artifacts(
    containers: TaskContainers, task: Task, folder: Path, timeouts: Timeouts | None = None
) -> Grade | None:
    """Grade what a trial saved in its artifacts/ folder, in a fresh container. None if it saved no file."""
    saved = artifacts.saved_artifacts(task, folder)
    if not any(artifacts.has_content(path) for _, path in saved):
        return None
    with containers.start_verifier(task, timeouts or timeouts_of(task)) as verifier:
        for artifact, path in saved:
            artifacts.restore_artifact(verifier, artifact, path)
        return _verify(verifier)


def _user(container: TaskContainer, user: str | int | None) -> str | int:
    """With no user of their own, hooks and verifiers run as the image's user, and not as the agent."""
    if user is None or user == "":
        return container.image_user
    return user


def _verify(container: TaskContainer) -> Grade:
    output = ""
    try:
        _prepare(container)
        verifier = container.task.config.verifier
        ran = container.run(
            f"(/tests/test.sh) > {_OUTPUT} 2>&1",
            _user(container, verifier.user),
            timeout=container.timeouts.verifier,
            env=variables_of(verifier.env),
        )
        output = ran.text + container.read_excerpt(_OUTPUT)
        container.note_output(output)
        if ran.problem:
            if container.timeouts.verifier >= MAX_SECONDS:
                container.note_hindrance(f"The verifier was given {MAX_SECONDS:g} seconds, the most that one gets.")
            raise _NoReward(f"The verifier did not finish. {ran.problem}")
        reward = _choose(_read_rewards(container), container.containers.settings.score)
    except _NoReward as error:
        return Grade(None, output, str(error), container.hindrance())
    return Grade(reward, output, None, container.hindrance())


def _prepare(container: TaskContainer) -> None:
    """Harbor finds `rm` and `chmod` on the container's PATH, so what an agent does to them counts here too."""
    removed = container.run(f"rm -f -- {_REWARD_TEXT} {_REWARD_JSON}", ROOT, "/", timeout=60)
    if removed.exit_code != 0:
        raise _NoReward(f"The old reward files could not be removed: {one_line(removed.problem or removed.text)}")
    image_holds_tests = container.environment.folder.name == "tests"
    is_bare_stand_in = container.containers.options.base and not container.image.is_built
    if is_bare_stand_in and not container.task.read_text("tests/test.sh"):
        raise CannotRun("The tests are only in the verifier's own image, which --task-base has replaced.")
    if not image_holds_tests or is_bare_stand_in:
        if container.kind_of("/tests") == "file":
            raise _NoReward("The tests could not be copied in, because /tests is a file.")
        container.upload("tests", "/tests")
    container.run("chmod +x /tests/test.sh", ROOT, "/", timeout=60)


def _read_rewards(container: TaskContainer) -> dict[str, float]:
    try:
        as_json = container.read_file(_REWARD_JSON, ROOT, _MAX_REWARD_BYTES)
        if as_json is not None:
            return _parse_json(as_json)
        as_text = container.read_file(_REWARD_TEXT, ROOT, _MAX_REWARD_BYTES)
    except TaskFileError as error:
        raise _NoReward(str(error)) from error
    if as_text is None:
        raise _NoReward(f"The verifier wrote no reward: there is no reward.txt or reward.json in {VERIFIER_LOGS}.")
    text = as_text.decode(errors="replace")
    reward = number(text)
    if reward is None:
        raise _NoReward(f"The verifier's reward.txt is not one finite number: {one_line(text, 80)!r}.")
    return {"reward": reward}


def _parse_json(content: bytes) -> dict[str, float]:
    text = content.decode(errors="replace")
    invalid = _NoReward(f"The verifier's reward.json is not an object of finite numbers: {one_line(text, 80)!r}.")
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        raise invalid from None
    if not isinstance(values, dict) or not values:
        raise invalid
    rewards = {}
    for name, value in values.items():
        reward = number(value)
        if reward is None or isinstance(value, str):
            raise invalid
        rewards[name] = reward
    return rewards


def _choose(rewards: dict[str, float], score: str | None) -> float:
    """The same choice as for a trace's recorded reward."""
    name = score or "reward"
    if name in rewards:
        return rewards[name]
    if len(rewards) == 1 and not score:
        return next(iter(rewards.values()))
    names = one_line(", ".join(rewards))
    raise _NoReward(f"The verifier gave no reward named {name!r}, only {names}. Choose one with --score.")
