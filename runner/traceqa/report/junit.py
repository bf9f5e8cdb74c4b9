"""JUnit XML: a case for each analysis, a failure for each finding, and an error for whatever was not judged."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from traceqa.core.records import Analysis
from traceqa.core.result import UNJUDGED
from traceqa.core.text import one_line, visible
from traceqa.insights.gate import GateResult
from traceqa.report.facts import proof_line, review_line, run_facts

# Each attribute of a suite, and the element that it counts.
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(gate: GateResult) -> str:
    root = Element("testsuites", name=f"traceqa {gate.run.run_id}")
    suites = {agent.name: SubElement(root, "testsuite", name=agent.name) for agent in gate.run.agents}
    facts = run_facts(gate)
    for suite in suites.values():
        _add_facts(suite, facts)
    for analysis in gate.analyses:
        _add_case(suites[analysis.agent], analysis, gate)
    shows_a_problem = root.find(".//failure") is not None or root.find(".//error") is not None
    if not gate.passed and not shows_a_problem:
        # No analysis is to blame, as when the run aborted, but the report must not look like a pass.
        gate_suite = SubElement(root, "testsuite", name="gate")
        case = SubElement(gate_suite, "testcase", classname="gate", name="policy")
        SubElement(case, "error", message=one_line(gate.checks[0].detail, 1000))
    _add_task_faults(root, gate)
    return document(root)


def document(root: Element) -> str:
    """The XML of the suites, with the counts filled in."""
    for suite in (root, *root):
        for attribute, tag in _COUNTS.items():
            suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add_facts(suite: Element, facts: dict[str, str]) -> None:
    """JUnit's schema allows properties on a suite, but not on the root."""
    properties = SubElement(suite, "properties")
    for name, text in facts.items():
        SubElement(properties, "property", name=name.lower().replace(" ", "_"), value=text)


def _add_task_faults(root: Element, gate: GateResult) -> None:
    """They are skipped cases, since a failure would contradict a gate that passed."""
    if not gate.run.task_faults:
        return
    suite = SubElement(root, "testsuite", name="task faults")
    for task_id, fault in gate.run.task_faults.items():
        case = SubElement(suite, "testcase", classname="task faults", name=visible(task_id))
        SubElement(case, "skipped", message=one_line(f"The task is at fault. {fault}", 1000))


def _add_case(suite: Element, analysis: Analysis, gate: GateResult) -> None:
    excuse = gate.excused.get(analysis.analysis_id)
    review = gate.reviews.get(analysis.analysis_id)
    case = SubElement(
        suite, "testcase", classname=analysis.agent, name=visible(analysis.about), time=f"{analysis.seconds:.3f}"
    )
    if excuse or analysis.outcome == "skipped":
        SubElement(case, "skipped", message=one_line(excuse or analysis.gist, 1000))
    elif analysis.outcome == "flagged":
        _add_problem(case, "failure", analysis.kind, analysis)
    elif analysis.outcome in UNJUDGED:
        _add_problem(case, "error", analysis.reason, analysis)
    elif review and gate.honour_reviews:
        # The analyst flagged nothing, so the review is of a miss.
        failure = SubElement(case, "failure", type="missed", message=one_line(review.statement))
        failure.text = f"traceqa show {analysis.analysis_id}"
    if review:
        SubElement(case, "system-out").text = visible(review_line(review, gate.honour_reviews))


def _add_problem(case: Element, tag: str, kind: str | None, analysis: Analysis) -> None:
    problem = SubElement(case, tag, type=one_line(kind or analysis.outcome), message=one_line(analysis.gist))
    quotes = [f"{evidence.place}: {evidence.quote}" for evidence in analysis.evidence]
    lines = [analysis.gist, *quotes]
    proof = proof_line(analysis)
    if proof:
        lines.append(str(proof))
    problem.text = visible("\n".join([*lines, f"traceqa show {analysis.analysis_id}"]))
