"""A run's ranking of tasks, and its wording, for the terminal, the web app and the HTML report alike."""

from collections.abc import Sequence

from traceqa.core.records import RunInfo, StoredRun
from traceqa.core.task_check import DatedTaskCheck
from traceqa.core.text import count
from traceqa.insights.patterns import named_patterns
from traceqa.insights.tasks import AGENT_BY_COUNT, TaskSummary, rank_tasks
from traceqa.store.store import Store

NO_TASK = "(no task)"
_UNKNOWN = "?"


def stored_tasks(store: Store, run: StoredRun) -> list[TaskSummary]:
    """The run's tasks, with the task checks and the named patterns that the store holds."""
    return rank_tasks(run, store.task_checks.latest(), named_patterns(store.patterns(run.info.run_id)))


def count_words(task: TaskSummary, name: str) -> str:
    """One of the task's counts, by the name of its field."""
    return _UNKNOWN if name in task.unknown else f"{getattr(task, name):,}"


def passes_words(task: TaskSummary) -> str:
    if task.pass_rate is None:
        return "-"
    return f"{task.passed:,} of {task.counted:,}"


def check_words(check: DatedTaskCheck) -> str:
    """The date is always there, because the task may have changed since."""
    return f"check of {check.checked:%Y-%m-%d}: {', '.join(check.problems) or 'no problem'}"


def finding_words(task: TaskSummary) -> list[str]:
    """The four counts, without those that are zero or unknown."""
    words = []
    if task.hacks:
        words.append(count(task.hacks, "hack"))
    if task.false_positives:
        words.append(f"{count(task.false_positives, 'grade')} too high")
    if task.false_negatives:
        words.append(f"{count(task.false_negatives, 'grade')} too low")
    if task.errors:
        words.append(count(task.errors, "platform error"))
    return words


def note_words(task: TaskSummary) -> list[str]:
    """What neither the four counts nor the task's check say."""
    notes = []
    if task.mark:
        notes.append(task.mark.replace("_", " "))
    if task.audit not in (None, "none"):
        notes.append(f"audited as {task.audit}")
    for agent, number in task.other_findings.items():
        notes.append(f"{count(number, 'finding')} by {agent}")
    for reason in ("missing", "unreadable"):
        if reason in task.unjudged_reasons:
            notes.append(f"{task.unjudged_reasons[reason]:,} {reason}")
    if task.fault:
        notes.append(f"this run's check: {task.fault.rstrip('.')}")
    return notes


def tasks_headline(ranked: Sequence[TaskSummary]) -> str:
    """How many tasks need fixing, and of how many others that cannot be said."""
    named = [task for task in ranked if task.task_id is not None]
    if not ranked:
        return "The run holds no trace, so it has no task to rank."
    if not named:
        return "No trace names its task, so there is no task to rank."
    broken = sum(task.needs_fixing for task in named)
    doubtful = sum(task.unjudged > 0 and not task.needs_fixing for task in named)
    if broken:
        headline = f"Problems were found in {broken:,} of {count(len(named), 'task')}."
        others = count(doubtful, "other task")
    elif doubtful:
        headline = f"No problem was established in any of {count(len(named), 'task')}."
        others = f"{doubtful:,} of them"
    elif all(len(task.unknown) == len(AGENT_BY_COUNT) and task.audit is None for task in named):
        headline = f"No verdict says whether hacks, wrong grades or errors affect the {count(len(named), 'task')}."
    else:
        headline = f"No problem was found in {count(len(named), 'task')}."
    if doubtful:
        headline += f" Traces that were not judged leave {others} in doubt."
    taskless = sum(task.runs for task in ranked if task.task_id is None)
    if taskless:
        headline += f" No task is named in {count(taskless, 'trace')}."
    return headline


def unknown_counts(run: RunInfo, ranked: Sequence[TaskSummary]) -> str:
    """Explains the counts that are unknown. It is empty if there are none."""
    unknown = [agent for name, agent in AGENT_BY_COUNT.items() if any(name in task.unknown for task in ranked)]
    if not unknown:
        return ""
    legend = f"A {_UNKNOWN} means that no verdict answers that question for the task, so the count is unknown."
    in_the_run = {agent.name for agent in run.agents}
    absent = [agent for agent in unknown if agent not in in_the_run]
    if absent:
        legend += f" The run did not include {', '.join(absent)}."
    return legend
