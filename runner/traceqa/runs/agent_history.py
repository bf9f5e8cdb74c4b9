"""Gathering one agent's versions, verdicts and labels from all the runs of a store."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from traceqa.agents.builtin import BUILTIN
from traceqa.core.errors import SetupError
from traceqa.core.history import AgentHistory, ContentLabel, PastResult, Place
from traceqa.runs.stored_traces import hold_the_same_trace
from traceqa.store.history import BY_WORKSPACE
from traceqa.store.store import Store

_Item = TypeVar("_Item", PastResult, ContentLabel)


def load_history(store: Store, name: str, defined: Iterable[str] = ()) -> AgentHistory:
    """`name` is that of an agent, or of a column that uses it. `defined` names agents that may never have run."""
    base_agents = store.history.base_agents()
    known = {*BUILTIN, *defined, *store.agents.specs(), *base_agents.values()}
    agent = _agent_named(name, known, base_agents)
    uses = [use for use, base_agent in base_agents.items() if base_agent == agent]
    results = store.history.results(agent, uses)
    labels = _labels(store, agent, uses)

    # Only what is labelled is looked up, since that reads workspaces.
    digests = _digests_of_old_traces(store, {label.place.trace_id for label in labels})
    repeated = {digests.get(content, content) for content in _repeated_within_a_run(results)}

    def identified(item: _Item) -> _Item:
        content = digests.get(item.content, item.content)
        if content in repeated:
            content += f" {item.place.id}"
        return item if content == item.content else replace(item, content=content)

    versions = store.history.versions(agent)
    return AgentHistory(agent, versions, list(map(identified, results)), list(map(identified, labels)))


def _repeated_within_a_run(results: Iterable[PastResult]) -> set[str]:
    """Two trials of one run may have done just the same. They are still two traces, which only their ids tell apart."""
    first_ids: dict[tuple[str, str], str] = {}
    repeated = set()
    for result in results:
        place = result.place
        if place.run_id and first_ids.setdefault((place.run_id, result.content), place.id) != place.id:
            repeated.add(result.content)
    return repeated


def _agent_named(name: str, known: set[str], base_agents: dict[tuple[str, str], str]) -> str:
    for spelling in (name, name.lower().replace("-", "_")):
        if spelling in known:
            return spelling
    behind_columns = {agent for (_, column), agent in base_agents.items() if column == name}
    if len(behind_columns) != 1:
        raise SetupError(f"The store has no agent named {name!r}. The agents are: {', '.join(sorted(known))}.")
    return behind_columns.pop()


def _labels(store: Store, agent: str, uses: list[tuple[str, str]]) -> list[ContentLabel]:
    names = {agent, *(name for _, name in uses)}
    labels = store.history.earlier_labels(agent)
    for name in sorted(names):
        own_labels = [label for label in store.reviews.labels(agent=name) if (label.run_id, name) in uses]
        labels += [store.history.with_content(label) for label in own_labels]
    # A review may be of content that no run holds. Only the latest of each such content counts.
    labelled = {label.content for label in labels}
    reviewed = {}
    for review in sorted(store.reviews.all(), key=lambda review: review.reviewed):
        if review.agent in names and review.decision != "withdrawn" and review.content_digest not in labelled:
            place = Place(None, review.trace_id, review.task_id)
            reviewed[review.content_digest] = ContentLabel(review.content_digest, place, review.decision == "missed")
    return [*labels, *reviewed.values()]


def _digests_of_old_traces(store: Store, trace_ids: set[str | None]) -> dict[str, str]:
    """For a trace that was stored without a digest, that of the same trace in a later run."""
    digests = {}
    for trace_id in filter(None, trace_ids):
        workspaces = store.history.workspaces_by_content(trace_id)
        old = [content for content in workspaces if content.startswith(BY_WORKSPACE)]
        new = [content for content in workspaces if content not in old]
        for content in old:
            for digest in new:
                if hold_the_same_trace(store, workspaces[content], workspaces[digest]):
                    digests[content] = digest
    return digests
