"""The steps of action.yml that follow the installation.

GitHub's caches cannot be changed, and a job can restore only those of its own ref, its base and the default branch.
So every job saves its store under a new key. The key of a change, such as a pull request, also names the main branch's
store from which it grew. A change goes on from its own store until the main branch saves a newer one, and then from
that. Its baseline is therefore always the main branch's latest run, which has a name that no change gives its runs.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TRACEQA = str(Path(sys.executable).with_name("traceqa"))
CACHED_STORE = Path(".traceqa")
REPORTS = Path("traceqa-report")
REPORT_FILES = ("junit.xml", "summary.md", "report.html", "results.jsonl", "tasks.xml", "tasks.md")
DEFAULT_NAME = "traceqa"
# Other events, such as pull_request_target and issue_comment, have the main branch's ref but may run a change's code.
BRANCH_EVENTS = ("push", "schedule", "workflow_dispatch")
INCOMPLETE = 3


class InputError(Exception):
    """The workflow gave the action something that it cannot use."""


class Use:
    """One use of the action: its inputs, and the names of its runs and caches."""

    def __init__(self) -> None:
        self.inputs = {name.lower(): str(value) for name, value in json.loads(os.environ["INPUTS"]).items()}
        self.sources = [line.strip() for line in self.inputs["sources"].splitlines() if line.strip()]
        self.arguments = self.inputs["arguments"].split()
        self.flags = _known_flags(self.arguments)
        self.store = self.flags.store or os.environ.get("TRACEQA_STORE") or str(CACHED_STORE)
        self.is_cached = Path(self.store).absolute() == CACHED_STORE.absolute()

        self.name = self.inputs["name"]
        matrix = json.loads(os.environ["MATRIX"] or "null")
        if matrix and self.name == DEFAULT_NAME:
            self.name += "-" + _digest(matrix)

        event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        ref = os.environ["GITHUB_REF"]
        self.baseline_branch = self.inputs["baseline-branch"].strip().removeprefix("refs/heads/")
        # A scheduled event may not name the repository, but it always runs on the default branch.
        default_branch = event.get("repository", {}).get("default_branch") or ref.removeprefix("refs/heads/")
        branch = self.baseline_branch or default_branch
        self.is_main = os.environ["GITHUB_EVENT_NAME"] in BRANCH_EVENTS and ref == f"refs/heads/{branch}"

        identity = _digest(self.name, branch)
        self.main_run_name = f"branch-{_slug(branch)}@{identity}"
        self.run_name = self.main_run_name if self.is_main else f"change@{identity}"
        self.main_prefix = f"{_slug(self.name)}.{identity}.main."
        self.change_prefix = f"{_slug(self.name)}.{identity}.change.{_digest(ref, event.get('number'))}."

    def prefix(self, main_key: str) -> str:
        """How this job's key starts, if its store grew from the main branch's store that has the given key."""
        if self.is_main:
            return self.main_prefix
        return f"{self.change_prefix}{_digest(main_key)}."

    def key(self, main_key: str) -> str:
        return f"{self.prefix(main_key)}{os.environ['GITHUB_RUN_ID']}-{os.environ['GITHUB_RUN_ATTEMPT']}"


def start(use: Use) -> int:
    """Check the inputs, and clear away what an earlier use or job left in the workspace."""
    for name in REPORT_FILES:
        (REPORTS / name).unlink(missing_ok=True)
    _check_inputs(use)
    _claim_name(use)
    _output("artifact", f"{use.name}-report")
    if not use.is_cached:
        print("The job names its own store, so the action does not cache it.")
        return 0
    if os.path.lexists(CACHED_STORE):
        # A cache that is unpacked over another store would mix the files of two databases.
        aside = tempfile.mkdtemp(prefix="traceqa-store-", dir=os.environ["RUNNER_TEMP"])
        shutil.move(CACHED_STORE, aside)
        print(f"Moved the {CACHED_STORE} that was already here to {aside}.")
    _output("main-prefix", use.main_prefix)
    return 0


def keys(use: Use) -> int:
    """Say which stores this job may go on from, the best first."""
    main_key = os.environ["MAIN_KEY"]
    first_release_prefix = f"{use.name}-store-"
    candidates = [use.prefix(main_key), main_key] if main_key else [use.change_prefix, first_release_prefix]
    _output("key", use.key(main_key))
    _output("restore-keys", "\n".join(candidates))
    return 0


def gate(use: Use) -> int:
    """Check the tasks and gate the traces. Both run, whichever of them fails."""
    # A store that was found may still fail to download.
    main_key = os.environ["MAIN_KEY"] if os.environ["RESTORED_KEY"] else ""
    if use.is_cached:
        _output("key", use.key(main_key))
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        given = use.inputs[variable.lower().replace("_", "-")]
        if given:
            os.environ[variable] = given
    del os.environ["INPUTS"]
    os.environ["TRACEQA_STORE"] = use.store

    statuses = []
    with _workflow_commands_stopped():
        if use.inputs["check-tasks"].strip():
            statuses.append(_check_tasks(use))
        if use.sources:
            statuses.append(_gate_traces(use, may_have_baseline=bool(main_key) or not use.is_cached))
    failures = [status for status in statuses if status not in (0, INCOMPLETE)]
    return failures[0] if failures else max(statuses)


def _check_inputs(use: Use) -> None:
    if not use.sources and not use.inputs["check-tasks"].strip():
        raise InputError("There is nothing to check. Give `sources`, `check-tasks` or both.")
    if not use.name or len(use.name) > 200 or re.search(r'[",:<>|*?\\/\r\n]', use.name):
        raise InputError('`name` needs 1 to 200 characters on one line, and none of " , : < > | * ? \\ or /.')
    if use.baseline_branch and (use.flags.baseline or use.flags.name):
        raise InputError("`baseline-branch` sets --name and --baseline. Remove them from `arguments`, or remove it.")


def _claim_name(use: Use) -> None:
    """Two uses with one name would be each other's baseline."""
    job = [os.environ[variable] for variable in ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT")]
    try:
        Path(os.environ["RUNNER_TEMP"], f"traceqa-name-{_digest(use.name, job)}").touch(exist_ok=False)
    except FileExistsError:
        raise InputError(f"This job already used the action as {use.name}. Give each use its own `name`.") from None


def _check_tasks(use: Use) -> int:
    reports = ["--junit", REPORTS / "tasks.xml", "--markdown", REPORTS / "tasks.md"]
    arguments = use.inputs["check-tasks-arguments"].split()
    status = _traceqa("check-tasks", *reports, *arguments, "--", use.inputs["check-tasks"].strip())
    _summarise_file(REPORTS / "tasks.md")
    return status


def _gate_traces(use: Use, may_have_baseline: bool) -> int:
    status = _import_reviews(use)
    if status:
        _summarise("No trace was gated, since the store or the file of reviews cannot be read. The job's log says why.")
        return status
    options: list[str | Path] = ["--gate", "--name", use.run_name, "--max-cost", use.inputs["max-cost"]]
    options += ["--junit", REPORTS / "junit.xml", "--markdown", REPORTS / "summary.md"]
    options += ["--html", REPORTS / "report.html"]
    note = ""
    if use.baseline_branch:
        if may_have_baseline and _has_finished_run(use.main_run_name):
            options += ["--baseline", use.main_run_name]
        else:
            note = (
                "There is no baseline, so every finding counts. The baseline branch has finished no run yet, "
                "or its cache is gone. Run the workflow on that branch, and then run this job again."
            )
            print(note)
    status = _traceqa("run", *options, *use.arguments, "--", *use.sources)
    _summarise_file(REPORTS / "summary.md")
    if note:
        _summarise(note)
    results = _captured("results", "--json")
    if results:
        REPORTS.mkdir(exist_ok=True)
        (REPORTS / "results.jsonl").write_bytes(results)
    _traceqa("prune")
    return status


def _import_reviews(use: Use) -> int:
    """A review that was deleted from the file, or whose file is no longer given, must not live on in the cache."""
    file = use.inputs["reviews"].strip()
    if use.is_cached:
        return _traceqa("reviews", "--import", file or os.devnull, "--replace")
    if file:
        return _traceqa("reviews", "--import", file)
    return 0


def _has_finished_run(name: str) -> bool:
    runs = [json.loads(line) for line in _captured("runs", "--json").splitlines()]
    return any(run["name"] == name and run["state"] == "finished" for run in runs)


def _traceqa(*arguments: str | Path) -> int:
    """A cancelled job signals only this process. The command must hear of it to remove its containers."""
    sys.stdout.flush()
    received = []
    with subprocess.Popen([TRACEQA, *arguments]) as process:

        def pass_on(number: int, frame: object) -> None:
            received.append(number)
            process.send_signal(number)

        previous_handlers = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
        process.wait()
    for number, handler in previous_handlers.items():
        signal.signal(number, handler)
    if received:
        sys.exit(INCOMPLETE)
    return process.returncode


def _captured(*arguments: str) -> bytes:
    return subprocess.run([TRACEQA, *arguments], stdout=subprocess.PIPE).stdout


@contextmanager
def _workflow_commands_stopped() -> Iterator[None]:
    """The log quotes traces and tasks, and the runner would obey a line of theirs such as `::add-mask::`."""
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"::{token}::", flush=True)


def _known_flags(arguments: list[str]) -> Namespace:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--store", "--name", "--baseline"):
        parser.add_argument(flag, nargs="?")
    return parser.parse_known_args(arguments)[0]


def _digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", text)[:40]


def _output(name: str, value: str) -> None:
    delimiter = secrets.token_hex(16)
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.write(f"{name}<<{delimiter}\n{value}\n{delimiter}\n")


def _summarise(text: str) -> None:
    with open(os.environ["GITHUB_STEP_SUMMARY"], "a", encoding="utf-8") as file:
        file.write(f"{text}\n\n")


def _summarise_file(path: Path) -> None:
    if path.exists():
        _summarise(path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    step = {"start": start, "keys": keys, "gate": gate}[sys.argv[1]]
    try:
        sys.exit(step(Use()))
    except InputError as error:
        print(f"::error::{error}")
        sys.exit(2)
