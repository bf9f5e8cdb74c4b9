"""Stand-ins for GitHub's and GitLab's runners, written from their documentation.

They run the recipes' own shell steps, each job in a new folder, and copy caches between those folders.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import yaml

from tests.support import ROOT, write

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
GITLAB_JOB = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["traceqa"]
MAIN = "refs/heads/main"


@dataclass
class Job:
    """One job's checkout, and what came of it."""

    folder: Path
    environment: dict
    matrix: dict | None = None
    code: int = 0
    log: str = ""
    artifacts: dict = field(default_factory=dict)  # The names of each one's files.

    @property
    def summary(self):
        return Path(self.environment["GITHUB_STEP_SUMMARY"]).read_text()

    @property
    def results(self):
        return [json.loads(line) for line in (self.folder / "traceqa-report/results.jsonl").read_text().splitlines()]

    def run(self, command, variables):
        environment = os.environ | self.environment | variables
        done = subprocess.run(
            command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        assert "Traceback" not in done.stdout, done.stdout
        self.log += done.stdout
        self.code = done.returncode


class GitHub:
    """A repository's caches, which cannot be changed, and which a job finds only under its own ref or the main one."""

    def __init__(self, root):
        self.root = root
        self.caches = []  # The ref, key and folder of each, with the newest first.
        self.jobs = 0
        # The action's own folder has the tests' environment in the place of a new installation.
        self.action = root / "action"
        shutil.copytree(ROOT / "scripts", self.action / "scripts")
        (self.action / ".venv").symlink_to(sys.prefix)
        (self.action / "scripts/setup").write_text('#!/bin/sh\necho "setup $1 with $PYTHON and $LD_LIBRARY_PATH"\n')

    def job(self, traces=(), pull_request=None, event=None, matrix=None, **variables):
        self.jobs += 1
        folder = self.root / f"job-{self.jobs}"
        temporary = self.root / f"temporary-{self.jobs}"
        write(folder / "traces.jsonl", *traces)
        write(temporary / "event.json", {"number": pull_request, "repository": {"default_branch": "main"}})
        (temporary / "summary.md").touch()
        event = event or ("pull_request" if pull_request else "push")
        environment = {
            "GITHUB_ACTION_PATH": str(self.action),
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(temporary / "event.json"),
            "GITHUB_OUTPUT": str(temporary / "output"),
            "GITHUB_REF": f"refs/pull/{pull_request}/merge" if event == "pull_request" else MAIN,
            "GITHUB_RUN_ATTEMPT": "1",
            "GITHUB_RUN_ID": str(self.jobs),
            "GITHUB_STEP_SUMMARY": str(temporary / "summary.md"),
            "RUNNER_TEMP": str(temporary),
        }
        return Job(folder, environment | variables, matrix)

    def use(self, job, code, **given):
        inputs = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
        inputs |= {name.replace("_", "-"): value for name, value in given.items()}
        assert inputs.keys() == ACTION["inputs"].keys()
        context = {f"inputs.{name}": value for name, value in inputs.items()}
        context |= {"toJSON(inputs)": json.dumps(inputs), "toJSON(matrix)": json.dumps(job.matrix)}
        job.code = 0
        for step in ACTION["runs"]["steps"]:
            if _is_due(step, job, context):
                outputs = self._use_action(step, job, context) if "uses" in step else _run_step(step, job, context)
                context |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs.items()}
        assert job.code == code, job.log
        return job

    def _use_action(self, step, job, context):
        given = _expanded(step["with"], context)
        ref = job.environment["GITHUB_REF"]
        match step["uses"].partition("@")[0]:
            case "actions/setup-python":
                return {"python-path": "/tools/Python/3.12/bin/python"}
            case "actions/cache/restore":
                key, folder = self._find(ref, [given["key"], *given["restore-keys"].splitlines()])
                if key and not given.get("lookup-only"):
                    shutil.copytree(folder, job.folder / given["path"])
                return {"cache-matched-key": key}
            case "actions/cache/save" if (job.folder / given["path"]).exists():
                assert given["key"] not in [key for _, key, _ in self.caches]
                folder = shutil.copytree(job.folder / given["path"], self.root / "caches" / given["key"])
                self.caches.insert(0, (ref, given["key"], folder))
            case "actions/upload-artifact":
                assert given["name"] not in job.artifacts
                job.artifacts[given["name"]] = sorted(path.name for path in (job.folder / given["path"]).glob("*"))
        return {}

    def _find(self, own_ref, prefixes):
        for scope in (own_ref, MAIN):
            for prefix in prefixes:
                for ref, key, folder in self.caches:
                    if ref == scope and key.startswith(prefix):
                        return key, folder
        return "", None


def _is_due(step, job, context):
    condition = step.get("if", "")
    if job.code and not condition.startswith("always() && "):
        return False
    if not condition:
        return True
    name, operator = re.fullmatch(r"(?:always\(\) && )?(\S+) ([!=]=) ''", condition).groups()
    is_empty = not context.get(name)
    return is_empty == (operator == "==")


def _expanded(values, context):
    return {
        name: re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context.get(found[1], ""), str(value))
        for name, value in values.items()
    }


def _run_step(step, job, context):
    assert "${{" not in step["run"]
    output = Path(job.environment["GITHUB_OUTPUT"])
    output.write_text("")
    job.run([shutil.which(step["shell"]), "-ec", step["run"]], _expanded(step.get("env", {}), context))
    text = output.read_text()
    blocks = re.findall(r"^([\w-]+)<<(\w+)\n(.*?)\n\2$", text, re.M | re.S)
    return dict(re.findall(r"^([\w-]+)=(.*)", text, re.M)) | {name: value for name, _, value in blocks}


class GitLab:
    """A project's caches, each of which the next job with its key replaces."""

    def __init__(self, root):
        self.root = root
        self.jobs = 0

    def job(self, traces, code, merge_request=""):
        self.jobs += 1
        folder = self.root / f"job-{self.jobs}"
        write(folder / "traces/traces.jsonl", *traces)
        rule = GITLAB_JOB["rules"][0 if merge_request else 1]
        variables = {name: value for name, value in GITLAB_JOB["variables"].items() if not name.startswith("DOCKER")}
        variables |= rule["variables"] | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        variables |= {"CI_JOB_ID": str(self.jobs), "CI_JOB_NAME_SLUG": "traceqa", "CI_MERGE_REQUEST_IID": merge_request}
        job = Job(folder, variables)
        caches = json.loads(Template(json.dumps(GITLAB_JOB["cache"])).substitute(variables))
        for cache in caches:
            if (self.root / cache["key"]).exists():
                shutil.copytree(self.root / cache["key"], folder / cache["paths"][0])
        job.run(["bash", "-eo", "pipefail", "-c", "\n".join(GITLAB_JOB["script"])], {})
        for cache in caches:
            if cache.get("policy") != "pull" and (folder / cache["paths"][0]).exists():
                shutil.rmtree(self.root / cache["key"], ignore_errors=True)
                shutil.copytree(folder / cache["paths"][0], self.root / cache["key"])
        assert job.code == code, job.log
        return job
