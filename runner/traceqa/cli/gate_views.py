"""A gate's result, in a terminal and in files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from traceqa.cli.output import STATUS_STYLES, print_json, print_table
from traceqa.cli.proof_views import print_task_faults
from traceqa.cli.views import indented
from traceqa.core.records import RunInfo
from traceqa.core.settings import Settings
from traceqa.core.text import one_line
from traceqa.insights.baseline_lookup import BaselineLookup
from traceqa.insights.gate import Gate, GateResult
from traceqa.report.facts import OUTCOMES, reviews_line, run_facts, score_line
from traceqa.report.files import ReportFiles
from traceqa.store.store import Store

_SHOWN = 10
_STALE_SHOWN = 50


class Gating:
    """Applies the gate that the command's flags describe, and writes the reports that they ask for."""

    def __init__(self, settings: Settings, flags: Mapping[str, Any], reports: ReportFiles) -> None:
        files = {name: flags[name] and Path(flags[name]) for name in ("policy", "waivers")}
        self.gate = Gate.load(settings, **files)
        self._baseline: str | None = flags["baseline"]
        self._reports = reports

    def find_baseline(self, store: Store, run_id: str, run_name: str | None) -> None:
        """Read the baseline of this run. A command that makes the run does so before it has spent anything."""
        if self._baseline is not None:
            lookup = BaselineLookup(store, run_id, run_name, self.gate)
            self.gate = replace(self.gate, baseline=lookup.find(self._baseline))

    def conclude(self, store: Store, run: RunInfo, console: Console | None) -> int:
        """Returns the exit code. With no console, the result is printed as JSON."""
        with store.snapshot(run) as stored:
            if self._reports.has_html:
                # That report holds the whole run anyway, so no pass over it need read the store again.
                stored = replace(stored, analyses=list(stored.analyses), traces=list(stored.traces))
            result = self.gate.apply(stored)
            self._reports.write(result, store)
            if console:
                print_gate(console, result)
            else:
                print_json(result.record())
        return result.exit_code


def print_gate(console: Console, gate: GateResult) -> None:
    for name, text in run_facts(gate).items():
        console.print(Text.assemble((f"{name + ':':13}", "dim"), text), soft_wrap=True)
    console.print()
    outcomes = [name for name in OUTCOMES if any(rate.outcomes[name] for rate in gate.rates)]
    rows = ([rate.agent, *(rate.outcomes[name] or None for name in outcomes), str(rate)] for rate in gate.rates)
    print_table(["agent", *outcomes, "rate (95% interval)"], rows, console)
    if gate.score:
        indented(console, "\n" + score_line(gate), 0)
    console.print()
    for check in gate.checks:
        indented(
            console, Text.assemble((check.status, STATUS_STYLES[check.status]), f" {check.name}: {check.detail}"), 0
        )
        for analysis in check.analyses[:_SHOWN]:
            traits = [analysis.analysis_id, analysis.about]
            if analysis.agent != check.name:
                traits.append(analysis.agent)
            cause = analysis.reason or analysis.kind
            if cause:
                traits.append(cause)
            indented(console, "  ".join(traits), style="dim")
        _print_remainder(console, len(check.analyses) - _SHOWN)
    _print_reviews(console, gate)
    print_task_faults(console, gate.run)
    for stale in gate.stale_waivers[:_STALE_SHOWN]:
        indented(console, f"Stale waiver: {stale}", 0, "yellow")
    if len(gate.stale_waivers) > _STALE_SHOWN:
        more = len(gate.stale_waivers) - _STALE_SHOWN
        indented(console, f"… and {more:,} more. `traceqa gate --json` lists every stale waiver.", 0, "yellow")
    verdict = {"passed": "passed", "failed": "FAILED", "incomplete": "is INCOMPLETE, which is not a pass"}
    console.print(f"\nThe gate {verdict[gate.status]} (exit code {gate.exit_code}).", style=STATUS_STYLES[gate.status])


def _print_reviews(console: Console, gate: GateResult) -> None:
    reviewed = gate.reviewed
    if not reviewed:
        return
    indented(console, f"\n{reviews_line(gate)}", 0)
    for analysis, review in reviewed[:_SHOWN]:
        traits = [analysis.analysis_id, analysis.about, analysis.agent, f"{review.decision}: {one_line(review.reason)}"]
        indented(console, "  ".join(traits), style="dim")
    _print_remainder(console, len(reviewed) - _SHOWN)


def _print_remainder(console: Console, number: int) -> None:
    if number > 0:
        indented(console, f"… and {number:,} more", style="dim")
