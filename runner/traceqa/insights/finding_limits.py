"""A policy's `[[rule]]` tables, each of which limits the findings of one agent."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from traceqa.core.errors import SetupError
from traceqa.core.records import AgentInfo, Analysis, StoredRun
from traceqa.core.result import JUDGED
from traceqa.core.text import count
from traceqa.insights.checks import Check, percent
from traceqa.insights.labels import comparable
from traceqa.insights.policy import Rule
from traceqa.insights.subsets import subset


@dataclass
class _Limit:
    """A rule, and the results that count against it."""

    rule: Rule
    agent: AgentInfo
    found: list[int] = field(default_factory=list)  # Their positions in the run.


def refuse_impossible_conditions(rule: Rule, agent: AgentInfo) -> None:
    """A condition that no verdict of the agent could meet would let every finding pass."""
    conditions = dict(rule.where)
    if rule.min_severity:
        conditions["severity"] = rule.min_severity
    for name, values in conditions.items():
        if name not in agent.fields:
            raise SetupError(f"A rule asks for {name!r}, but {agent.name} has only {', '.join(agent.fields)}.")
        choices = _choices(agent.fields[name])
        if name == "severity" and rule.min_severity and not choices:
            raise SetupError(f"min_severity needs a list of choices, and the severity of {agent.name} is free.")
        for value in _comparable_values(values):
            if choices and value not in choices:
                raise SetupError(f"A rule asks for {name} = {value!r}, but it is one of: {', '.join(choices)}.")


def severities(agent: AgentInfo) -> list[str]:
    """From the least to the worst. It is empty unless the agent's verdict lists them."""
    return _choices(agent.fields.get("severity", {}))


def check_findings(
    run: StoredRun, rules: Sequence[Rule], excused: Container[str], misses: Container[str]
) -> Iterator[Check]:
    """A check for each rule. An agent that has no rule is allowed no finding.

    `misses` are those that no waiver covers. A miss has no verdict's fields, so it counts under every rule.
    """
    limits = {}
    for agent in run.info.agents:
        own_rules = [rule for rule in rules if rule.agent == agent.name]
        limits[agent.name] = [_Limit(rule, agent) for rule in own_rules or [Rule(agent=agent.name)]]

    judged: Counter[str] = Counter()
    judged_by_people: Counter[str] = Counter()  # The misses on results that the analyst left unjudged.
    for position, analysis in enumerate(run.analyses):
        is_a_miss = analysis.analysis_id in misses
        if analysis.outcome in JUDGED:
            judged[analysis.agent] += 1
        elif is_a_miss:
            judged_by_people[analysis.agent] += 1
        else:
            continue
        is_excused = analysis.analysis_id in excused
        for limit in limits.get(analysis.agent, []):
            if is_a_miss or (not is_excused and _matches(limit.rule, limit.agent, analysis)):
                limit.found.append(position)

    for agent in run.info.agents:
        total = judged[agent.name] + judged_by_people[agent.name]
        if total:
            for limit in limits[agent.name]:
                yield _check_rule(limit.rule, subset(run.analyses, limit.found), total)
        if judged[agent.name]:
            continue
        if any(rule.agent == agent.name for rule in rules):
            yield Check(agent.name, "incomplete", "It has a rule, but judged nothing.")
        elif agent.by_name:
            yield Check(agent.name, "incomplete", "It was asked for by name, but judged nothing.")
    absent = {rule.agent for rule in rules} - {agent.name for agent in run.info.agents}
    for name in sorted(absent):
        yield Check(name, "incomplete", "It has a rule, but is not one of this run's agents.")


def _check_rule(rule: Rule, found: Sequence[Analysis], judged: int) -> Check:
    rate = len(found) / judged
    excesses = []
    if rule.max_rate is not None and rate > rule.max_rate:
        excesses.append(f"{(rate - rule.max_rate) * 100:.3g} points over")
    if rule.count_limit is not None and len(found) > rule.count_limit:
        excesses.append(f"{len(found) - rule.count_limit:,} over")
    detail = (
        f"{_describe_findings(rule, len(found))} in {judged:,} judged ({percent(rate)}); "
        f"the limit is {_describe_limits(rule)}"
    )
    if excesses:
        return Check(rule.agent, "failed", f"{detail}, so {' and '.join(excesses)}.", found)
    return Check(rule.agent, "passed", f"{detail}.")


def _matches(rule: Rule, agent: AgentInfo, analysis: Analysis) -> bool:
    """A rule that names a field's value counts every verdict with that value, flagged or not."""
    if analysis.outcome != "flagged" and not rule.where:
        return False
    verdict = analysis.verdict or {}
    if rule.min_severity:
        order = severities(agent)
        milder = order[: order.index(comparable(rule.min_severity))]
        if comparable(verdict.get("severity")) in milder:
            return False
    if verdict.get("confidence", 1) < (rule.min_confidence or 0):
        return False
    for name, wanted in rule.where.items():
        if set(_comparable_values(verdict.get(name))).isdisjoint(_comparable_values(wanted)):
            return False
    return True


def _describe_findings(rule: Rule, number: int) -> str:
    conditions = [f"{name} {' or '.join(_comparable_values(values))}" for name, values in rule.where.items()]
    if rule.min_severity:
        conditions.append(f"severity {rule.min_severity} or more")
    if rule.min_confidence:
        conditions.append(f"confidence {rule.min_confidence} or more")
    if conditions:
        return f"{count(number, 'finding')} with {', '.join(conditions)}"
    return count(number, "finding")


def _describe_limits(rule: Rule) -> str:
    limits = []
    if rule.max_rate is not None:
        limits.append(percent(rule.max_rate))
    if rule.count_limit is not None:
        limits.append(f"{rule.count_limit:,}")
    return " and ".join(limits)


def _choices(schema: dict[str, Any]) -> list[str]:
    """The values that a field's JSON Schema lists, also for an optional field or the items of a list."""
    values = [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])
    choices = [comparable(value) for value in values]
    for option in schema.get("anyOf", []):
        choices += _choices(option)
    if schema.get("items"):
        choices += _choices(schema["items"])
    return choices


def _comparable_values(value_or_list: Any) -> list[str]:
    if isinstance(value_or_list, list):
        return [comparable(value) for value in value_or_list]
    return [comparable(value_or_list)]
