"""Finding a cached verdict that a job can use instead of asking a model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from pydantic import ValidationError

from traceqa.agents.agent import Agent
from traceqa.agents.schema import parse_verdict
from traceqa.analysis.job import Job, is_from_another_release
from traceqa.analysis.malformed import malformed_finding
from traceqa.analysis.transcript import transcript_losses
from traceqa.core.logs import log
from traceqa.core.records import Analysis, CachedVerdict
from traceqa.core.result import Result, Usage
from traceqa.runs.executors.executor import Executor
from traceqa.store.store import Store

NOT_STARTED = Result(reason="unfinished", detail="This analysis was planned, but has not finished.")
_CARRIED_OVER = " carried over in "
_MOST_LOSSES_NAMED = 10


@dataclass(frozen=True)
class _CacheKeys:
    """The keys under which a job's result may be cached. There is one for each endpoint that could serve it."""

    with_second_opinion: list[str]
    plain: list[str]
    carried_over: list[str]


@dataclass(frozen=True)
class VerdictLookup:
    """Looks jobs up in the store's verdict cache."""

    store: Store
    executor: Executor
    _losses_seen: Iterator[int] = field(default_factory=count, init=False)

    def reuse(self, job: Job, analysis: Analysis) -> Analysis | None:
        """The analysis with a cached result and its `reuse_key` filled in, or None if there is no such result."""
        keys = self._keys(job, analysis.run_id)
        verified = self._find(job, analysis, [*keys.with_second_opinion, *keys.carried_over])
        if verified:
            self._warn_of_losses(verified)
            return verified
        reused = self._find(job, analysis, keys.plain)
        if not reused:
            return None
        reused.verification = None  # A second opinion under a plain key is one that was cut short.
        self._warn_of_losses(reused)
        if keys.with_second_opinion and reused.outcome == "flagged":
            # The finding is reused, and only its second opinion is still to run.
            reused.state = "idle"
            reused.cached = False
            reused.verification = NOT_STARTED
        return reused

    def carry_over(self, job: Job, analysis: Analysis) -> None:
        """Gives a result of another release a key of this one, which only its own run looks up.

        An upgrade then clears none of a taskset's verdicts, but a later change to a prompt, model or endpoint does.
        """
        if not analysis.model or not analysis.reuse_key or not is_from_another_release(analysis.reuse_key):
            return
        keys = self._keys(replace(job, model=analysis.model), analysis.run_id)
        analysis.reuse_key = keys.carried_over[0]
        self.store.update(analysis, analysis.reuse_key)

    def is_outdated(self, job: Job, analysis: Analysis) -> bool:
        """Whether planning the analysis again would give another result than the one that it has."""
        keys = self._keys(job, analysis.run_id)
        all_keys = [*keys.with_second_opinion, *keys.plain, *keys.carried_over]
        if analysis.reuse_key in keys.carried_over:
            return False
        if is_by_another_version(analysis, job.agent):
            return True
        if analysis.reuse_key:
            return analysis.reuse_key not in all_keys
        return self.store.cache.find(all_keys) is not None

    def reserve(self, analysis: Analysis) -> None:
        """Keep a verdict for its own version. One with another flag has the same key, and may replace it."""
        if analysis.reuse_key and analysis.agent_version:
            self.store.cache.add(analysis, _reserved_key(analysis.reuse_key, analysis.agent_version))

    def _warn_of_losses(self, reused: Analysis) -> None:
        """Only a paid analysis could make a transcript again, so a lost one is named and its verdict is kept."""
        for loss in transcript_losses(reused):
            earlier_losses = next(self._losses_seen)
            if earlier_losses < _MOST_LOSSES_NAMED:
                log.warning(loss)
            elif earlier_losses == _MOST_LOSSES_NAMED:
                log.warning("More transcripts are missing or damaged. `traceqa show` says so for each analysis.")

    def _keys(self, job: Job, run_id: str) -> _CacheKeys:
        endpoints = self.executor.endpoints(job.model)
        second_endpoints = self.executor.endpoints(job.second_model) if job.second_model else []
        plain = [job.key(endpoint) for endpoint in endpoints]
        return _CacheKeys(
            with_second_opinion=[job.key(first, second) for first in endpoints for second in second_endpoints],
            plain=plain,
            carried_over=[key + _CARRIED_OVER + run_id for key in plain],
        )

    def _find(self, job: Job, analysis: Analysis, keys: list[str]) -> Analysis | None:
        earlier = self.store.cache.find(keys)
        if not earlier:
            return None
        key = earlier.reuse_key
        if is_by_another_version(earlier, job.agent):
            earlier = self.store.cache.find([_reserved_key(key, job.agent.version)]) or earlier
        if not _still_holds(job.agent, earlier) or job.is_under_floor(earlier):
            return None
        return analysis.with_result(
            earlier,
            analysis_trace=earlier.analysis_trace,
            reuse_key=key,
            # Any other key shows that this version would have asked the very same question.
            agent_version=earlier.agent_version if _CARRIED_OVER in key else job.agent.version,
            cached=True,
            usage=Usage(),
            turns_without_usage=0,
            cost_usd=0.0,
            seconds=0.0,
        )


def is_by_another_version(result: Analysis | CachedVerdict, agent: Agent) -> bool:
    """False where the version was not recorded."""
    return result.agent_version not in (None, agent.version)


def _reserved_key(key: str, version: str) -> str:
    return f"{key} by version {version}"


def _still_holds(agent: Agent, earlier: Result) -> bool:
    """A flag and a validator are code, which no key can capture, so they are run again on the cached verdict."""
    if earlier.reason == "unproven" and malformed_finding(agent, earlier.claim):
        return True  # A default may make its claim fit the schema as a clean verdict.
    verdict = earlier.verdict or earlier.claim
    if not verdict:
        return True
    expected = earlier.outcome if earlier.verdict else "flagged"
    try:
        return agent.outcome(parse_verdict(agent.returns, verdict)) == expected
    except ValidationError:
        return earlier.reason == "unproven"  # Its claim may never have fitted the schema.
