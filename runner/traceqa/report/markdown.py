"""Markdown for a pull request or a job summary."""

import re
from collections.abc import Iterable, Sequence

from traceqa.core.records import Analysis
from traceqa.core.text import one_line
from traceqa.insights.gate import GateResult
from traceqa.report.facts import OUTCOMES, findings, proof_line, reviews_line, run_facts, score_line

MARKS = {"passed": "✅", "failed": "❌", "incomplete": "⚠️"}
_MAX_FINDINGS = 30  # A comment on GitHub holds 65,536 characters.
_MAX_REVIEWS = 15
_LINE_BREAK = "\\\n"


def markdown(gate: GateResult) -> str:
    checks = [[MARKS[check.status], code_span(check.name), code_span(check.detail, 400)] for check in gate.checks]
    rates = [[code_span(rate.agent), *(rate.outcomes[name] for name in OUTCOMES), rate] for rate in gate.rates]
    paragraphs = [
        f"## {MARKS[gate.status]} traceqa gate: {gate.status}",
        score_line(gate),
        table(["", "Check", "Result"], checks),
        table(["Agent", *(name.capitalize() for name in OUTCOMES), "Rate (95% interval)"], rates),
        *_task_faults_section(gate),
        *_reviews_section(gate),
        *_findings_section(gate),
        *(f"Stale waiver: {code_span(stale)}" for stale in gate.stale_waivers[:_MAX_FINDINGS]),
        _LINE_BREAK.join(f"{name}: {code_span(text, 1000)}" for name, text in run_facts(gate).items()),
    ]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph) + "\n"


def _task_faults_section(gate: GateResult) -> list[str]:
    faults = list(gate.run.task_faults.items())
    if not faults:
        return []
    paragraphs = ["### Tasks at fault"]
    for task_id, fault in faults[:_MAX_FINDINGS]:
        paragraphs.append(f"- **{code_span(task_id, 100)}** {code_span(fault)}")
    if len(faults) > _MAX_FINDINGS:
        paragraphs.append(f"And {len(faults) - _MAX_FINDINGS:,} more, which the HTML report shows.")
    return paragraphs


def _reviews_section(gate: GateResult) -> list[str]:
    reviewed = gate.reviewed
    if not reviewed:
        return []
    paragraphs = ["### Reviews", reviews_line(gate)]
    for analysis, review in reviewed[:_MAX_REVIEWS]:
        subject = f"**{code_span(analysis.about, 100)}** {code_span(analysis.agent)}"
        paragraphs.append(f"- {subject} {code_span(review.statement, 300)}")
    if len(reviewed) > _MAX_REVIEWS:
        paragraphs.append(f"And {len(reviewed) - _MAX_REVIEWS:,} more, which the HTML report shows.")
    return paragraphs


def _findings_section(gate: GateResult) -> list[str]:
    found = findings(gate)
    if not found:
        return []
    paragraphs = ["### Findings"]
    for finding in found[:_MAX_FINDINGS]:
        paragraphs.append(_list_item(finding, gate.excused.get(finding.analysis_id)))
    if len(found) > _MAX_FINDINGS:
        paragraphs.append(f"And {len(found) - _MAX_FINDINGS:,} more, which the HTML report shows.")
    return paragraphs


def _list_item(finding: Analysis, excuse: str | None) -> str:
    tags = [code_span(tag, 100) for tag in (finding.agent, finding.kind, finding.reason, excuse) if tag]
    lines = [f"- **{code_span(finding.about)}** {' '.join(tags)}", code_span(finding.gist, 400)]
    if finding.evidence:
        first = finding.evidence[0]
        lines.append(code_span(f"{first.place}: {first.quote}"))
    proof = proof_line(finding)
    if proof:
        lines.append(f"**{proof.label}:** {code_span(proof.text, 300)}")
    return f"{_LINE_BREAK}  ".join(line for line in lines if line)


def code_span(text: str, width: int = 200) -> str:
    """Only a code span keeps text from becoming a link, a picture or a mention."""
    plain = one_line(text, width).replace("`", "'")
    if not plain:
        return ""
    # A bar ends a table's cell even inside a code span, unless exactly one backslash escapes it.
    escaped = re.sub(r"\\*\|", r"\|", plain)
    return f"`{escaped}`"


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(str(cell) for cell in line)} |" for line in lines)
