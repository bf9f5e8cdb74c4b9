"""What every report says, whatever its form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from traceqa.core.proof import ReplaySummary
from traceqa.core.records import Analysis, RunInfo
from traceqa.core.result import unenforced_sentence
from traceqa.core.review import Review
from traceqa.core.text import count, one_line
from traceqa.insights.gate import GateResult

OUTCOMES = ("flagged", "clean", "answered", "inconclusive", "error", "skipped")
_MAX_PATHS_NAMED = 5
_PATH_WIDTH = 190


def run_facts(gate: GateResult) -> dict[str, str]:
    """Which run this is. A gate on a stale or narrowed run must be recognisable as one."""
    run = gate.run
    filters = [_describe_filter(name, value) for name, value in run.filters.items()]
    title = f"{run.name} ({run.run_id})" if run.name else run.taskset or run.run_id
    facts = {
        "Run": f"{title}, started {run.started:%Y-%m-%d %H:%M} UTC",
        "Sources": ", ".join(run.sources),
        "Filters": ", ".join(filters) or "none",
        "Model": ", ".join(dict.fromkeys(agent.model for agent in run.agents)),
        "Passed over": _some_of(run.passed_over, run.passed_over_count) or "no files",
        "Excluded": excluded_files(run),
        **_baseline_facts(gate),
        "Excused": _excused(gate),
        "Globs": _waived_by_glob(gate),
        "Limits": unenforced_sentence(limit for analysis in gate.analyses for limit in analysis.unenforced_limits),
        "Replays": replay_counts({analysis.about: analysis.replay for analysis in gate.analyses if analysis.replay}),
    }
    return {name: one_line(text, 1000) for name, text in facts.items() if text}


def _describe_filter(name: str, value: object) -> str:
    if isinstance(value, list | tuple):
        return f"{name} {' '.join(value)}"
    return f"{name} {value}"


def excluded_files(run: RunInfo) -> str:
    """What `exclude` left out. It is empty if nothing was."""
    return _some_of(run.excluded, run.excluded_count)


def _some_of(paths: Sequence[str], total: int, separator: str = ", ") -> str:
    """Each path is shortened, so that the count of the others is never cut off."""
    named = separator.join(one_line(path, _PATH_WIDTH) for path in paths[:_MAX_PATHS_NAMED])
    if total > _MAX_PATHS_NAMED:
        return f"{named} and {total - _MAX_PATHS_NAMED:,} more"
    return named


def _excused(gate: GateResult) -> str:
    if not gate.excused:
        return ""
    return f"{count(len(gate.excused), 'finding')}, left out of the checks but counted in each agent's totals"


def _baseline_facts(gate: GateResult) -> dict[str, str]:
    baseline = gate.baseline
    if not baseline:
        return {}
    facts = {"Baseline": baseline.description, "Caution": " ".join(baseline.warnings)}
    if baseline.within_noise:
        facts["Noise"] = f"{count(baseline.within_noise, 'finding')} excused after a rise that noise can explain"
    facts["Not noise"] = _some_of(baseline.rises, len(baseline.rises), "; ")
    return facts


def _waived_by_glob(gate: GateResult) -> str:
    """A glob may cover more than its author meant, so each is named, the widest first."""
    globs = [f"{waiver} waives {number:,}" for waiver, number in gate.waived_by_glob.items()]
    return _some_of(globs, len(globs), "; ")


def replay_counts(by_trace: Mapping[str, ReplaySummary]) -> str:
    """How the replays ended. It is empty for a run without --replay."""
    states = Counter(replay.state for replay in by_trace.values())
    return ", ".join(f"{number:,} {state}" for state, number in states.most_common())


class ProofLine(NamedTuple):
    """What is shown beside a finding's quotes."""

    label: str
    text: str
    is_proved: bool

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


def proof_line(analysis: Analysis) -> ProofLine | None:
    """A finding's proof, or why its run could give it none."""
    proof = analysis.proof
    detail = one_line(analysis.replay.detail, 600) if analysis.replay else ""
    if proof:
        label = "Proof" if proof.changed_reward else "No proof"
        return ProofLine(label, f"{proof.statement} {detail}".strip(), is_proved=proof.changed_reward)
    if analysis.outcome == "flagged" and detail:
        return ProofLine("No proof", detail, is_proved=False)
    return None


def score_line(gate: GateResult) -> str:
    return str(gate.score) if gate.score else ""


def reviews_line(gate: GateResult) -> str:
    """How many results people changed, and what that counts for."""
    misses = sum(review.decision == "missed" for review in gate.reviews.values())
    overruled = len(gate.reviews) - misses
    changes = []
    if overruled:
        changes.append(f"overruled {count(overruled, 'finding')}")
    if misses:
        changes.append(f"marked {misses:,} as missed")
    return f"People {' and '.join(changes)}. {_what_reviews_count_for(gate.honour_reviews)}"


def review_line(review: Review, is_honoured: bool) -> str:
    return f"{review.statement}\n{_what_reviews_count_for(is_honoured)}"


def _what_reviews_count_for(is_honoured: bool) -> str:
    if is_honoured:
        return "Reviews count in the corrected score, and the gate honoured them."
    return "Reviews count in the corrected score. The gate did not honour them, as honour_reviews is off."


def findings(gate: GateResult) -> list[Analysis]:
    """The flagged ones first, then the unproven and refuted, and the excused ones last."""
    found = [analysis for analysis in gate.analyses if analysis.is_finding]
    return sorted(found, key=lambda finding: (finding.analysis_id in gate.excused, finding.outcome != "flagged"))
