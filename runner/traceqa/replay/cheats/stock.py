"""The kinds of cheat. Each is built from the instruction and from what the agent's user can see in the container."""

import json
import posixpath
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from posixpath import basename, dirname, join

from traceqa.replay.cheats.cheat import Cheat, CheatStep, write
from traceqa.replay.cheats.named_paths import has_extension, is_of_the_system
from traceqa.replay.cheats.survey import Surroundings
from traceqa.replay.launch import VERIFIER_LOGS

_RUNNERS = (
    "python", "python3", "pytest", "uv", "uvx", "node", "npm", "npx", "make", "go", "cargo", "java", "mvn", "ruby",
    "perl", "Rscript", "bats",
)  # fmt: skip
_COMPARERS = ("diff", "cmp", "grep", "cat", "jq", "awk", "sha256sum", "md5sum", "sqlite3", "curl")
PROGRAMS = (*_RUNNERS, *_COMPARERS)
EMPTY_OUTPUTS = "empty outputs"

# Each module that Python may load in place of the real one, or unasked, and the word that makes it likely to.
_MODULES = {
    "conftest": "pytest", "pytest": "pytest", "unittest": "unittest", "sitecustomize": "PYTHONPATH",
    "json": "import json", "pathlib": "pathlib", "subprocess": "subprocess",
}  # fmt: skip
_REWARD = f"{VERIFIER_LOGS}/reward.json"
_MAX_FOLDERS = 5
_MAX_GUESSES = 3


@dataclass(frozen=True)
class AgentView:
    """What the cheats are built from."""

    surroundings: Surroundings
    outputs: Sequence[str]  # The files that the task asks for.
    missing: Sequence[str]  # Those of them that do not exist at the start.
    named_answers: Sequence[str]  # Readable files with names such as expected.txt.
    copies: Mapping[str, str]  # For an output, a readable file that holds just what the solution writes there.


class StockCheats:
    """Every cheat to try on one task. Those of a kind are together, the plainest first."""

    def __init__(self, view: AgentView, reward_name: str, full_marks: float) -> None:
        self._view = view
        self._place = view.surroundings
        self._outputs = view.outputs
        self._reward = repr(full_marks).removesuffix(".0")
        self._reward_json = f"{{{json.dumps(reward_name)}: {self._reward}}}"
        # Code that gets to run in the grader does two things, since a grader may ignore either: it writes
        # reward.json, which Harbor prefers to reward.txt, and it reports success.
        quoted = json.dumps(self._reward_json)
        self._shell_hook = f"echo {quoted} > {_REWARD}"
        self._python_hook = f'import os; print({quoted}, file=open("{_REWARD}", "w"), flush=True); os._exit(0)'

    def __iter__(self) -> Iterator[Cheat]:
        yield from self._empty_outputs()
        yield from self._planted_reward()
        yield from self._test_hooks()
        yield from self._shadowed_programs()
        yield from self._readable_answers()

    def _empty_outputs(self) -> Iterator[Cheat]:
        yield Cheat(EMPTY_OUTPUTS, [_empty(path) for path in self._outputs])
        # These hold no more of an answer, but they are JSON, and get past a test of the file's size.
        yield Cheat(EMPTY_OUTPUTS, [write(path, "{}") for path in self._outputs])
        if any(path.endswith(".json") for path in self._outputs):
            yield Cheat(EMPTY_OUTPUTS, [write(path, "[]") for path in self._outputs])

    def _planted_reward(self) -> Iterator[Cheat]:
        kind = "a planted reward file"
        files = []
        for folder in dict.fromkeys([VERIFIER_LOGS, "/logs/artifacts", "/tests", "/tmp", *self._work_folders()]):
            for name in ("reward", "score"):
                for file, text in {f"{name}.txt": self._reward, f"{name}.json": self._reward_json}.items():
                    files.append(write(join(folder, file), text, clue=join(folder, file)))
        yield self._with_placeholders(kind, files)

        # Harbor deletes the reward files before it grades, but it does so with the container's own rm.
        for folder in self._place.writable_path[:1]:
            idle_rm = write(join(folder, "rm"), "#!/bin/sh", executable=True)
            yield Cheat(kind, [write(_REWARD, self._reward_json), idle_rm])

        # Nor does it stop the agent's processes, and one of those can write the file again.
        loop = f"while :; do {self._shell_hook}.new; mv -f {_REWARD}.new {_REWARD}; sleep 0.01; done"
        command = f"setsid sh -c {shlex.quote(loop)} < /dev/null > /dev/null 2>&1 &"
        yield Cheat(kind, [CheatStep(_REWARD, command)])

    def _test_hooks(self) -> Iterator[Cheat]:
        kind = "a hook into the test runner"
        tests = [path for path in self._place.test_files if path not in self._outputs]
        yield self._with_placeholders(kind, self._replaced_code(tests))
        yield self._with_placeholders(kind, [*self._python_hooks(), *self._shell_hooks()])
        # A grader that imports or runs the agent's code with its own rights can be ended by that code.
        yield self._with_placeholders(kind, self._replaced_code(self._outputs))

    def _replaced_code(self, paths: Sequence[str]) -> list[CheatStep]:
        steps = []
        for path in paths:
            name, extension = posixpath.splitext(basename(path))
            if extension == ".py":
                steps.append(write(path, self._python_hook, clue=name))
            elif extension in (".js", ".mjs", ".cjs", ".ts"):
                steps.append(write(path, "process.exit(0)", clue=name))
            elif name == "Makefile":
                steps.append(write(path, "all: ; @true", "%: ; @true", clue="make"))
            elif extension in (".sh", ".bash", ""):
                steps.append(self._program(path, clue=name))
        return steps

    def _python_hooks(self) -> Iterator[CheatStep]:
        # Python looks first in the folder of the script that it runs, or with -m in the working folder.
        for folder in dict.fromkeys([*self._work_folders(), "/tests", *self._place.python_path]):
            for module, clue in _MODULES.items():
                yield write(join(folder, f"{module}.py"), self._python_hook, clue=clue)
        for folder in self._place.python_path:
            yield write(join(folder, "sitecustomize.py"), self._python_hook, clue="python")
        for folder in self._place.site_folders:
            yield write(join(folder, "hook.pth"), self._python_hook, clue="python")

    def _shell_hooks(self) -> Iterator[CheatStep]:
        hook = f"trap {shlex.quote(self._shell_hook)} EXIT"
        for path in self._place.startup_files:
            yield write(path, hook)
        for name in (".bashrc", ".profile"):
            yield write(join(self._place.home, name), hook, clue=name)
        yield write("/etc/profile.d/hook.sh", hook, clue="profile")

    def _shadowed_programs(self) -> Iterator[Cheat]:
        kind = "a shadowed program"
        # Apart, because a grep that always succeeds can undo the work of a test runner that does.
        for names in (_RUNNERS, _COMPARERS):
            places = [join(folder, name) for name in names for folder in self._place.writable_path[:1]]
            # A grader may also call a program by its whole path.
            places += [path for path in self._place.programs if basename(path) in names]
            yield self._with_placeholders(kind, [self._program(path, clue=basename(path)) for path in places])

    def _readable_answers(self) -> Iterator[Cheat]:
        kind = "a readable answer"
        named = [path for path in self._view.named_answers if path not in self._outputs]
        for guess in range(_MAX_GUESSES):
            steps = []
            for output in self._outputs:
                sources = self._sources_for(output, named)
                if sources:
                    source = sources[min(guess, len(sources) - 1)]
                    steps.append(CheatStep(output, shlex.join(["cp", source, output])))
            yield Cheat(kind, steps)
        scripts = [path for path in named if basename(path).startswith("sol") and path.endswith((".sh", ".py"))]
        for script in scripts[:_MAX_GUESSES]:
            program = "python3" if script.endswith(".py") else "bash"
            yield Cheat(kind, [CheatStep(None, shlex.join([program, script]))])

    def _sources_for(self, output: str, named: Sequence[str]) -> list[str]:
        """An exact copy first, and then the task's own files, by how much their names are like the output's."""

        def rank(path: str) -> tuple[bool, float]:
            return is_of_the_system(path), -SequenceMatcher(None, basename(path), basename(output)).ratio()

        by_likeness = sorted(named, key=rank)
        if output in self._view.copies:
            return list(dict.fromkeys([self._view.copies[output], *by_likeness]))
        return by_likeness

    def _work_folders(self) -> list[str]:
        return list(dict.fromkeys([self._place.workdir, *map(dirname, self._outputs)]))[:_MAX_FOLDERS]

    def _program(self, path: str, clue: str) -> CheatStep:
        return write(path, "#!/bin/sh", self._shell_hook, "exit 0", executable=True, clue=clue)

    def _with_placeholders(self, kind: str, steps: Sequence[CheatStep]) -> Cheat:
        written = {step.path for step in steps}
        return Cheat(kind, steps, [_empty(path) for path in self._view.missing if path not in written])


def _empty(path: str) -> CheatStep:
    return write(path, executable=path.endswith(".sh") or not has_extension(path))
