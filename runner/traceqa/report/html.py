"""One HTML file that needs nothing else, and runs no script."""

import base64
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jinja2

from traceqa.core.errors import UnreadableError, WorkspaceLost
from traceqa.core.images import scaled
from traceqa.core.records import Analysis, StoredRun
from traceqa.core.result import UNJUDGED, Evidence
from traceqa.core.review import deciding_review
from traceqa.core.text import count, dollars, flatten, one_line, visible
from traceqa.insights.gate import GateResult
from traceqa.insights.patterns import groups, named_patterns
from traceqa.report import facts, tasks
from traceqa.report.chart import report_charts
from traceqa.report.overview import overview
from traceqa.report.passages import Passage, passage, screenshot
from traceqa.runs.tally import Tally
from traceqa.store.store import Store
from traceqa.workspace.contents import Contents

_MAX_PICTURE_BYTES_IN_ALL = 20 << 20
_PICTURE_SIDE_PIXELS = 1200
_MAX_PNG_BYTES = 100_000
_MAX_CAUSES = 15


def templates(*packages: str) -> jinja2.Environment:
    """Every value is escaped, and has its hidden characters spelled out."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, "traceqa.report")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize,
    )
    environment.filters |= {"dollars": dollars, "one_line": one_line, "flatten": flatten, "counted": count}
    environment.filters["thousands"] = "{:,}".format
    environment.filters["proof_line"] = facts.proof_line
    for wording in (tasks.check_words, tasks.count_words, tasks.finding_words, tasks.note_words, tasks.passes_words):
        environment.filters[wording.__name__] = wording
    return environment


def _finalize(value: Any) -> Any:
    if value is None:
        return ""
    # Markup is a subclass of str. It has been through here already, and must stay markup.
    if type(value) is str:
        return visible(value)
    return value


@dataclass(frozen=True)
class _Figure:
    """A piece of evidence as the report shows it."""

    evidence: Evidence
    passage: Passage
    picture: str | None  # A data URL.
    loss: str | None = None  # Why the quote stands without its surroundings and its picture.


def _bare_figure(evidence: Evidence, loss: str) -> _Figure:
    return _Figure(evidence, Passage(before="", quote=evidence.quote, after=""), picture=None, loss=loss)


class _FigureMaker:
    """Reads the evidence from the store. It stops embedding pictures once they add up to the limit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._picture_bytes = 0

    def figures(self, analysis: Analysis) -> list[_Figure]:
        if not analysis.evidence:
            return []
        try:
            files = self._store.workspace_files(analysis.workspace or "")
            return [self._figure(cited, files) for cited in analysis.evidence]
        except WorkspaceLost as error:
            return [_bare_figure(cited, str(error)) for cited in analysis.evidence]

    def _figure(self, evidence: Evidence, files: Contents) -> _Figure:
        found = passage(evidence, files)
        if not found:
            return _bare_figure(evidence, f"The store's copy of {evidence.file} no longer holds it.")
        return _Figure(evidence, found, self._picture(evidence, files))

    def _picture(self, evidence: Evidence, files: Contents) -> str | None:
        if self._picture_bytes >= _MAX_PICTURE_BYTES_IN_ALL:
            return None
        picture = screenshot(evidence, files)
        if not picture:
            return None
        try:
            data, media_type, _ = scaled(picture, _PICTURE_SIDE_PIXELS, _MAX_PNG_BYTES)
        except UnreadableError:
            return None
        self._picture_bytes += len(data)
        return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def html(gate: GateResult, store: Store) -> str:
    run_id = gate.run.run_id
    # A miss on a result that is unjudged or flagged counts only in the gate's checks, and changes no other figure.
    deciding = {found.analysis_id: review for found, review in gate.reviewed if deciding_review(found, [review])}
    run = StoredRun(gate.run, gate.analyses, store.traces(run_id), deciding)
    ranked = tasks.stored_tasks(store, run)
    broken_tasks = [task for task in ranked if task.needs_fixing]
    findings = facts.findings(gate)
    # A trace's name links to the first of its findings.
    addresses: dict[str, str] = {}
    for finding in findings:
        addresses.setdefault(finding.about, f"#{finding.analysis_id}")
    causes = Counter(
        (analysis.agent, analysis.kind, analysis.outcome)
        for analysis in gate.analyses
        if analysis.outcome == "flagged" or (analysis.outcome == "answered" and analysis.kind)
    )
    page = templates().get_template("report.html")
    return page.render(
        gate=gate,
        overview=overview(gate, run, ranked),
        broken_tasks=broken_tasks,
        unknown_counts=tasks.unknown_counts(gate.run, broken_tasks),
        charts=report_charts(store, run),
        facts=facts.run_facts(gate),
        score_line=facts.score_line(gate),
        outcomes=facts.OUTCOMES,
        tally=Tally.of(gate.analyses),
        spent=store.spent(run_id),
        causes=causes.most_common(_MAX_CAUSES),
        findings=findings,
        addresses=addresses,
        unjudged=[analysis for analysis in gate.analyses if analysis.outcome in UNJUDGED and not analysis.is_finding],
        figures=_FigureMaker(store).figures,
        groups=[group for group in groups(run) if len(group.traces) > 1],
        patterns=named_patterns(store.patterns(run_id)),
    )
