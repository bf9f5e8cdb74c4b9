"""Telling a rise in one agent's findings from noise, for a policy with `allow_noise`.

A rise can hide in a total, or be spread too thinly to show in any part. So the findings are tested all together and
in groups by kind and severity, and each group is tested on each task and over all the tasks.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from traceqa.core.text import count
from traceqa.insights.finding_rates import Finding, FindingRates, TaskResults
from traceqa.insights.significance import SIGNIFICANT, Counts, chance_of_p_value, p_value, pooled_p_value

# Noise moves tasks both ways. Allowance is made for the number of flaky tasks only once this many have improved.
_MIN_IMPROVED_TASKS = 5


class _Group(NamedTuple):
    """The findings that meet these conditions. With none, it is all of them."""

    kind: str | None = None
    min_severity: str | None = None
    is_rewarded: bool = False

    def __str__(self) -> str:
        words = [self.kind or "", "findings"]
        if self.is_rewarded:
            words.insert(0, "rewarded")
        if self.min_severity:
            words.append(f"of severity {self.min_severity} or more")
        return " ".join(word for word in words if word)


_ALL = _Group()


class NoiseTest:
    """Which of an agent's findings in a new run are within the noise of an old run."""

    def __init__(
        self, agent: str, old: FindingRates, new: FindingRates, severities: Sequence[str], allow_refuted: bool
    ) -> None:
        self._agent = agent
        self._severities = tuple(severities)
        self._allow_refuted = allow_refuted
        self._old = old.tasks(agent)
        self._new = new.tasks(agent)
        self._unjudged_with_no_task = new.unjudged_with_no_task[agent]
        self._tasks = [task for task in self._new if task in self._old and self._old[task].judged]
        self._counts = self._count_groups()
        self._pooled_rises = self._find_pooled_rises()
        self._task_chances: dict[float, float] = {}
        self._comes_and_goes = cache(self._find_whether_it_comes_and_goes)
        self._improved_tasks = sum(self._at_worst(task, _ALL).has_fallen for task in self._counts[_ALL])

    def objection(self, task: str, finding: Finding) -> str | None:
        """Why noise does not explain a finding. None if it does."""
        subject = f"{self._agent} on task {task}"
        old = self._old.get(task)
        if not old or not old.judged:
            return f"{subject}: the baseline has no verdict on this task"
        if old.count_of_kind(finding.kind):
            if not old.count_as_bad_as(finding, self._severities):
                return f"{subject}: {finding.kind or 'a finding'} is more severe than in the baseline"
        elif not self._comes_and_goes(finding):
            return f"{subject}: {finding.kind or 'a finding'} is new"
        if old.judged == 1 and self._new[task].count_of_kind(finding.kind) > 1:
            return f"{subject}: the baseline has a single verdict, which excuses a single finding"
        groups = _groups_of(finding, self._severities)
        for group in groups:
            rise = self._rise_on_task(task, group)
            if rise:
                return f"{subject}: {rise}"
        for group in groups:
            if group in self._pooled_rises:
                return f"{self._agent}: {self._pooled_rises[group]}"
        return None

    def _find_whether_it_comes_and_goes(self, finding: Finding) -> bool:
        """A flaky task may have had no finding by luck. That is believed if other tasks have lost such a finding."""
        tasks_without_it = 0
        of_its_kind = _Group(finding.kind)
        for task in self._counts.get(of_its_kind, {}):
            is_gone = not self._at_worst(task, of_its_kind).new
            if is_gone and self._old[task].count_as_bad_as(finding, self._severities):
                tasks_without_it += 1
                if tasks_without_it == _MIN_IMPROVED_TASKS:
                    return True
        return False

    def _at_worst(self, task: str, group: _Group) -> Counts:
        """Each unjudged trial is taken as clean in the old run, and as a finding in the new one."""
        counts = self._counts[group][task]
        # A trial that could not be read may have no task, and is then a trial too few for some task.
        absent = min(self._unjudged_with_no_task, max(0, counts.old_trials - counts.new_trials))
        unread = self._unread(self._new[task]) + absent
        return counts._replace(new=counts.new + unread, new_trials=counts.new_trials + absent)

    def _rise_on_task(self, task: str, group: _Group) -> str | None:
        counts = self._counts[group][task]
        worst = self._at_worst(task, group)
        if not self._is_significant(p_value(worst)):
            return None
        unread = worst.new - counts.new
        if unread:
            return f"{group} may have risen {worst}, counting {count(unread, 'unjudged trial')}"
        return f"{group} rose {counts}"

    def _is_significant(self, p: float) -> bool:
        """Among many flaky tasks, some will rise steeply by chance. Tasks that rarely have a finding will not."""
        if p > SIGNIFICANT:
            return False
        if self._improved_tasks < _MIN_IMPROVED_TASKS:
            return True
        if p not in self._task_chances:
            self._task_chances[p] = self._chance_on_any_task(p)
        return self._task_chances[p] <= SIGNIFICANT

    def _chance_on_any_task(self, p: float) -> float:
        chances: dict[str, float] = defaultdict(float)
        for of_group in self._counts.values():
            for task, counts in of_group.items():
                chances[task] = max(chances[task], chance_of_p_value(counts, p))
        return 1 - math.prod(1 - chance for chance in chances.values())

    def _find_pooled_rises(self) -> dict[_Group, str]:
        """The groups that have risen over all the tasks together, each with its description."""
        rises = {}
        distinct_groups = len({tuple(of_group.items()) for of_group in self._counts.values()})
        for group, of_group in self._counts.items():
            # The narrower groups share one allowance for false alarms, since there may be dozens of them.
            limit = SIGNIFICANT if group == _ALL else SIGNIFICANT / distinct_groups
            if pooled_p_value(of_group.values()) <= limit:
                rises[group] = f"{group} rose {self._total(of_group)}"
        if _ALL not in rises:
            with_unjudged = {task: self._with_unjudged(task) for task in self._tasks}
            if pooled_p_value(with_unjudged.values()) <= SIGNIFICANT:
                rises[_ALL] = f"findings and unjudged trials together rose {self._total(with_unjudged)}"
        return rises

    def _with_unjudged(self, task: str) -> Counts:
        """Both runs are taken at their worst, so that a steady share of unjudged trials is not taken for a rise."""
        old = self._old[task]
        new = self._new[task]
        return Counts(
            old=old.findings.total() + self._unread(old),
            old_trials=old.trials,
            new=new.findings.total() + self._unread(new),
            new_trials=new.trials,
        )

    def _total(self, by_task: Mapping[str, Counts]) -> str:
        total = Counts(
            old=sum(counts.old for counts in by_task.values()),
            old_trials=sum(self._old[task].trials for task in self._tasks),
            new=sum(counts.new for counts in by_task.values()),
            new_trials=sum(self._new[task].trials for task in self._tasks),
        )
        return f"{total} over {count(len(self._tasks), 'task')}"

    def _count_groups(self) -> dict[_Group, dict[str, Counts]]:
        """Each group's counts, on the tasks where either run has such a finding."""
        counts: dict[_Group, dict[str, Counts]] = {_ALL: {}}
        for task in self._tasks:
            old = self._findings_by_group(self._old[task])
            new = self._findings_by_group(self._new[task])
            for group in old + new:
                of_group = counts.setdefault(group, {})
                of_group[task] = Counts(old[group], self._old[task].trials, new[group], self._new[task].trials)
        return counts

    def _findings_by_group(self, results: TaskResults) -> Counter[_Group]:
        by_group: Counter[_Group] = Counter()
        for finding, number in results.findings.items():
            for group in _groups_of(finding, self._severities):
                by_group[group] += number
        return by_group

    def _unread(self, results: TaskResults) -> int:
        """The trials that may hold a finding that nobody has seen."""
        return results.unjudged - results.refuted if self._allow_refuted else results.unjudged


@lru_cache(maxsize=4096)
def _groups_of(finding: Finding, severities: tuple[str, ...]) -> list[_Group]:
    """The groups that a finding belongs to, the widest first."""
    kinds = [None, finding.kind] if finding.kind else [None]
    rewards = [False, True] if finding.is_rewarded else [False]
    min_severities: list[str | None] = [None]
    if finding.severity in severities:
        min_severities += severities[1 : severities.index(finding.severity) + 1]
    return [_Group(*conditions) for conditions in product(kinds, min_severities, rewards)]
