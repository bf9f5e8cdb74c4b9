"""A gate's result, in a terminal and in files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from traceqa.cli.output import print_table
from traceqa.cli.proof_views import print_task_faults
from traceqa.cli.views import indented
from traceqa.core.records import RunInfo
from traceqa.core.settings import Settings
from traceqa.insights.gate import Gate, GateResult
from traceqa.report.facts import OUTCOMES, run_facts, score_line
from traceqa.report.files import ReportFiles
from traceqa.store.store import Store

_STYLES = {"passed": "green", "failed": "bold red", "incomplete": "bold yellow"}
_SHOWN = 10


class Gating:
    """Applies the gate that the command's flags describe, and writes the reports that they ask for."""

    def __init__(self, settings: Settings, flags: Mapping[str, Any], reports: ReportFiles) -> None:
        files = {name: flags[name] and Path(flags[name]) for name in ("policy", "baseline", "waivers")}
        self.gate = Gate.load(settings, **files)
        self._reports = reports

    def conclude(self, store: Store, run: RunInfo, console: Console | None) -> GateResult:
        result = self.gate.apply(store.load(run))
        self._reports.write(result, store)
        if console:
            print_gate(console, result)
        return result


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
        indented(console, Text.assemble((check.status, _STYLES[check.status]), f" {check.name}: {check.detail}"), 0)
        for analysis in check.analyses[:_SHOWN]:
            traits = [analysis.analysis_id, analysis.about]
            if analysis.agent != check.name:
                traits.append(analysis.agent)
            cause = analysis.reason or analysis.kind
            if cause:
                traits.append(cause)
            indented(console, "  ".join(traits), style="dim")
        if len(check.analyses) > _SHOWN:
            indented(console, f"… and {len(check.analyses) - _SHOWN:,} more", style="dim")
    print_task_faults(console, gate.run)
    for stale in gate.stale_waivers:
        indented(console, f"Stale waiver: {stale}", 0, "yellow")
    verdict = {"passed": "passed", "failed": "FAILED", "incomplete": "is INCOMPLETE, which is not a pass"}
    console.print(f"\nThe gate {verdict[gate.status]} (exit code {gate.exit_code}).", style=_STYLES[gate.status])
