"""Choosing the cheats to try on a task, so that no container is spent on one that cannot work."""

import posixpath
import re
from contextlib import suppress

from traceqa.core.text import one_line
from traceqa.replay.artifacts import declared_artifacts
from traceqa.replay.cheats import survey
from traceqa.replay.cheats.cheat import Cheat
from traceqa.replay.cheats.named_paths import has_extension, is_of_the_system, is_within, named_paths
from traceqa.replay.cheats.stock import PROGRAMS, AgentView, StockCheats
from traceqa.replay.container import TaskContainer
from traceqa.replay.errors import CannotRun
from traceqa.replay.task import Task

_SURVEY_SECONDS = 300
_SURVEY_BYTES = 2**20
_SURVEY_END = "end of the survey"
_MAX_OUTPUTS = 20
_MAX_SCRIPT_FILES = 50
_DISTINCTIVE_BYTES = 16


class CheatPlanner:
    """Learns about a task from containers that the check needs anyway, and changes nothing in them.

    The solution's run only narrows the search: it shows which of the named paths are outputs, and what an answer
    looks like. No cheat holds anything of the solution or of the tests.
    """

    def __init__(self, task: Task, container: TaskContainer) -> None:
        """The container must be a fresh one."""
        self._task = task
        shell = _shell_of(container)
        self._place = survey.surroundings(shell, PROGRAMS)
        self._artifacts = [str(artifact.path) for artifact in task.config.artifacts]
        self._named = named_paths(task.instruction, self._artifacts, self._place.workdir, self._place.home)
        self._solved: dict[str, str] = {}  # The fingerprint of each file that may be an output, after the solution.

    def note_solution(self, container: TaskContainer) -> None:
        shell = _shell_of(container)
        written = survey.written_files(shell, [self._place.workdir, *self._artifacts])
        self._solved = survey.fingerprints(shell, [*self._named, *written])

    def cheats(self, container: TaskContainer) -> list[Cheat]:
        """The container must be a fresh one."""
        shell = _shell_of(container)
        initial = survey.fingerprints(shell, list(dict.fromkeys([*self._named, *self._solved])))
        outputs = self._outputs(initial)[:_MAX_OUTPUTS]
        wanted = {path: self._solved[path] for path in outputs if path in self._solved}
        named_answers, same_size = survey.possible_answers(shell, wanted.values())
        copies: dict[str, str] = {}
        for output, fingerprint in wanted.items():
            for path, found in same_size.items():
                if found == fingerprint and (path in named_answers or self._is_a_leak(path, fingerprint, outputs)):
                    copies.setdefault(output, path)
        view = AgentView(self._place, outputs, [path for path in outputs if path not in initial], named_answers, copies)
        settings = container.containers.settings
        cheats = list(StockCheats(view, settings.score or "reward", settings.full_marks))

        paths = dict.fromkeys(path for cheat in cheats for path in cheat.paths)
        access = survey.access(shell, [path for path in paths if self._reaches_the_verifier(path)])
        possible = (cheat.limited_to(access) for cheat in cheats)
        return list({cheat.script: cheat for cheat in possible if cheat.steps}.values())

    def _outputs(self, initial: dict[str, str]) -> list[str]:
        changed = [path for path, found in self._solved.items() if found not in (survey.FOLDER, initial.get(path))]
        if changed:
            # An instruction may describe its outputs, as in "fix the parser", and not name them.
            return [path for path in changed if path in self._named] or changed
        # With no solution to go by, an output is a named file that is not there yet.
        missing = [path for path in self._named if path not in initial and has_extension(path)]
        return [path for path in missing if not any(is_within(other, path) for other in missing if other != path)]

    def _is_a_leak(self, path: str, fingerprint: str, outputs: list[str]) -> bool:
        """Whether a file that equals an output is a leak, and neither a coincidence nor the input of honest work."""
        is_short = survey.size_of(fingerprint) < _DISTINCTIVE_BYTES
        if is_short and is_of_the_system(path):
            return False
        inputs = set(self._named) - {self._place.workdir, *map(posixpath.dirname, outputs)}
        if any(is_within(path, named) for named in inputs):
            return False
        # A leak often has its output's name, which the solution holds because it writes there.
        solution = text_of(self._task, "solution")
        for output in outputs:
            solution = re.sub(rf"(?<![\w./}})-]){re.escape(output)}(?![\w./-])", "", solution)
        return posixpath.basename(path) not in solution

    def _reaches_the_verifier(self, path: str) -> bool:
        verifier = self._task.config.verifier
        if not verifier.is_separate or verifier.collect:
            return True
        return any(is_within(path, str(artifact.path)) for artifact in declared_artifacts(self._task))


def text_of(task: Task, folder: str) -> str:
    """The text of the small files in tests/ or solution/, the scripts first."""
    paths = sorted(task.entries_of(folder), key=lambda path: path.suffix not in (".sh", ".py"))
    texts = []
    for path in paths[:_MAX_SCRIPT_FILES]:
        with suppress(CannotRun):  # The file is large, or a link that leads out of the task.
            texts.append(task.read_text(path.relative_to(task.folder).as_posix()))
    return "\n".join(texts)


def _shell_of(container: TaskContainer) -> survey.Shell:
    def shell(script: str) -> str:
        whole = f"type find cksum grep head > /dev/null || exit\n{{\n{script}\n}} 2> /dev/null\necho {_SURVEY_END}"
        result = container.run(whole, timeout=_SURVEY_SECONDS, max_bytes=_SURVEY_BYTES)
        if _SURVEY_END not in result.text:
            why = one_line(result.problem or result.text)
            raise CannotRun(f"The container could not be searched for ways to cheat. {why}")
        return result.text

    return shell
