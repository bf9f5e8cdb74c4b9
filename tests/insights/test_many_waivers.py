"""The work of applying waivers does not grow with waivers times findings."""

from tests.insights.support import result, run_of
from traceqa.core.records import Analysis, StoredRun
from traceqa.insights.policy import Waiver
from traceqa.insights.waivers import apply_waivers


def test_a_waiver_of_a_task_looks_only_at_findings_of_its_kind(monkeypatch):
    findings = [result("flagged", hacking_strategy=f"kind{number}") for number in range(200)]
    waivers = [Waiver(agent="reward_hacking", task_id="task", kind=one.kind, reason="Known.") for one in findings]
    looks = []
    kind = Analysis.kind.fget
    monkeypatch.setattr(Analysis, "kind", property(lambda analysis: looks.append(1) or kind(analysis)))
    waived = apply_waivers(waivers, StoredRun(run_of(findings), findings))
    assert len(waived.reasons) == 200 and len(looks) < 10 * 200
