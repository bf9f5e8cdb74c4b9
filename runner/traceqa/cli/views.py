"""Runs and analyses as text for a terminal."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.text import Text

from traceqa.cli.output import STYLES, cell, err, out, outcome_text, print_table, program, say
from traceqa.cli.proof_views import print_replays, print_task_faults
from traceqa.core.proof import ReplaySummary
from traceqa.core.records import Analysis, RunInfo
from traceqa.core.result import Result, unenforced_sentence
from traceqa.core.review import Review
from traceqa.core.text import count, dollars, flatten, one_line, visible
from traceqa.insights.score import CORRECTING, corrected_score
from traceqa.report.facts import OUTCOMES, proof_line
from traceqa.runs.tally import Tally
from traceqa.store.store import Store

EFFECT_OF_A_REVIEW = (
    "It counts in the corrected score. A gate honours it only if its policy says honour_reviews = true."
)
_SHOWN = 20
_EXCLUDED_SHOWN = 3
_OUTPUT_LINES_SHOWN = 4


def outcome_counts(tally: Tally) -> Text:
    counts = (Text(f"{tally.outcomes[name]:,} {name}", style) for name, style in STYLES.items() if tally.outcomes[name])
    return Text(", ").join(counts)


def indented(console: Console, text: str | Text, by: int = 4, style: str = "") -> None:
    text = Text(visible(text), style) if isinstance(text, str) else text
    for line in text.wrap(console, console.width - by):
        line.rstrip()
        console.print(Text(" " * by) + line, soft_wrap=True)


def print_brief(console: Console, analysis: Analysis) -> None:
    verdict = analysis.verdict or {}
    severity = str(verdict.get("severity") or "").replace("none", "")
    traits = ", ".join(trait for trait in (analysis.kind, severity) if trait)
    heading = Text.assemble(
        outcome_text(analysis.outcome, analysis.reason),
        (f"  {analysis.about}", "bold"),
        f"  {analysis.agent}: {one_line(traits)}".removesuffix(": "),
        (f"  {analysis.analysis_id}", "dim"),
    )
    indented(console, heading, 0)
    indented(console, analysis.gist if "answer" in verdict else one_line(analysis.gist, 500))
    for evidence in analysis.evidence[:1]:
        indented(console, f"{evidence.place}  {one_line(evidence.quote, 160)}", style="dim")
    _print_proof(console, analysis, 4)


def _print_proof(console: Console, analysis: Analysis, indent: int) -> None:
    proof = proof_line(analysis)
    if proof:
        indented(console, str(proof), indent, "bold" if proof.is_proved else "dim")


def print_list(analyses: Iterable[Analysis]) -> None:
    """For a terminal too narrow for a table. Analyses that lack a verdict for the same reason share one heading."""
    alike: dict[tuple[str, str | None, str], list[Analysis]] = defaultdict(list)
    for analysis in analyses:
        if analysis.verdict or analysis.is_finding:
            print_brief(out, analysis)
        else:
            alike[analysis.outcome, analysis.reason, analysis.gist].append(analysis)
    for (outcome, reason, gist), group in alike.items():
        indented(out, Text.assemble("\n", outcome_text(outcome, reason), " ", one_line(gist, 500)), 0)
        for analysis in group:
            indented(out, Text.assemble((analysis.analysis_id, "dim"), f"  {analysis.agent}  {analysis.about}"))


def warn_if_unfinished(run: RunInfo) -> None:
    if run.why_unfinished:
        say(f"Run {run.run_id} is not whole. {run.why_unfinished}", "yellow")


def print_summary(store: Store, run: RunInfo, to_standard_error: bool = False, with_table: bool = True) -> Tally:
    """Findings first, then answers and errors, then the counts. A gate prints its own table and score."""
    console = err if to_standard_error else out
    tally = Tally()
    by_agent: dict[str, Counter[str]] = defaultdict(Counter)
    listed: dict[str, list[Analysis]] = {"flagged": [], "unproven": [], "refuted": [], "answered": [], "error": []}
    # The same error often ends many analyses, so each message is listed once.
    errors: set[str | None] = set()
    replayed: dict[str, ReplaySummary] = {}  # By trace.
    for analysis in store.analyses(run.run_id):
        tally.add(analysis)
        by_agent[analysis.agent][analysis.outcome] += 1
        if analysis.replay:
            replayed.setdefault(analysis.about, analysis.replay)
        group = listed.get(analysis.outcome, listed.get(analysis.reason or ""))
        if group is None or len(group) >= _SHOWN:
            continue
        if analysis.outcome != "error":
            group.append(analysis)
        elif analysis.detail not in errors:
            group.append(analysis)
            errors.add(analysis.detail)
    if len(by_agent) > 1:
        listed["answered"] = []
    if not to_standard_error:
        _print_listed(console, listed, tally)
    if by_agent and with_table:
        _print_outcome_table(console, by_agent, tally)
    _print_totals(console, run, tally)
    _print_left_out(console, run, store.count_missing_traces(run.run_id))
    print_replays(console, replayed)
    if with_table:
        print_task_faults(console, run)
        with store.snapshot(run, CORRECTING) as stored:
            score = corrected_score(stored)
        if score:
            say(str(score), console=console)
    _print_unjudged(console, tally)
    shown = [analysis for group in listed.values() for analysis in group]
    if shown:
        command = f"{program()} show {shown[0].analysis_id}"
        if store.root != Path(".traceqa").resolve():
            command += f" --store {shlex.quote(str(store.root))}"
        console.print(f"For the evidence and the investigation: {command}", style="dim", soft_wrap=True)
    return tally


def _print_listed(console: Console, listed: dict[str, list[Analysis]], tally: Tally) -> None:
    for name, group in listed.items():
        for analysis in group:
            print_brief(console, analysis)
        total = tally.outcomes[name] or tally.reasons[name]
        if len(group) == _SHOWN and total > _SHOWN:
            console.print(f"… and {total - _SHOWN:,} more {name}. `traceqa results` lists them all.")
        if group:
            console.print()


def _print_outcome_table(console: Console, by_agent: dict[str, Counter[str]], tally: Tally) -> None:
    outcomes = [name for name in OUTCOMES if tally.outcomes[name]]
    rows = []
    for agent, counts in by_agent.items():
        cells = [Text(str(counts[name]), STYLES[name]) if counts[name] else None for name in outcomes]
        rows.append([agent, *cells])
    print_table(["agent", *outcomes], rows, console)
    console.print()


def _print_totals(console: Console, run: RunInfo, tally: Tally) -> None:
    facts = [count(tally.total, "analysis")]
    if tally.cached:
        facts.append(f"{tally.cached:,} reused")
    if run.redactions:
        facts.append(f"{count(run.redactions, 'secret')} redacted")
    if run.ended:
        facts.append(f"{(run.ended - run.started).total_seconds():.1f} s")
    say(f"Run {run.run_id}: {', '.join(facts)}, cost {dollars(tally.cost_usd)}{_tokens(tally)}.", console=console)
    if tally.turns_without_usage:
        say(
            f"The model's server reported no usage for {count(tally.turns_without_usage, 'turn')}. So the cost is "
            "unknown, a cap counts each such turn at the most that it could cost, and a cut prompt cannot be noticed.",
            "yellow",
            console,
        )
    if tally.unenforced_limits:
        say(unenforced_sentence(tally.unenforced_limits), "yellow", console)
    if tally.second_opinions:
        opinions = (f"{number:,} {name}" for name, number in tally.second_opinions.most_common())
        say(f"Second opinions: {', '.join(opinions)}.", console=console)


def _print_left_out(console: Console, run: RunInfo, missing: int) -> None:
    if run.excluded_count:
        names = run.excluded[:_EXCLUDED_SHOWN]
        if run.excluded_count > len(names):
            names.append(f"and {run.excluded_count - len(names):,} more")
        say(f"Excluded {count(run.excluded_count, 'path')} on purpose, unread: {', '.join(names)}.", "yellow", console)
    if missing:
        say(f"Missing: {count(missing, 'trial')} that the eval lists, with no trace to judge.", "yellow", console)


def _print_unjudged(console: Console, tally: Tally) -> None:
    reasons = tally.reasons - Counter(gave_up=tally.left_to_a_model)
    counts = [f"{n:,} {reason}" for reason, n in reasons.most_common() if reason not in ("inapplicable", "inactive")]
    if counts:
        say(f"Not judged: {', '.join(counts)}. `{program()} results` says why.", "yellow", console)
    if tally.left_to_a_model:
        say(
            f"Not cleared: {count(tally.left_to_a_model, 'analysis')} in which no rule found anything. Only a model "
            "can judge that: set ANTHROPIC_API_KEY, and run again with Claude.",
            "yellow",
            console,
        )


def _tokens(counted: Tally | Result) -> str:
    usage = counted.usage
    if not usage.prompt_tokens or counted.turns_without_usage:
        return ""
    cached = usage.cache_read_input_tokens / usage.prompt_tokens
    return f" ({usage.prompt_tokens:,} tokens in, {cached:.0%} from cache; {usage.output_tokens:,} out)"


def print_analysis(analysis: Analysis, whole: bool) -> None:
    out.print(
        Text.assemble(
            outcome_text(analysis.outcome, analysis.reason), (f"  {analysis.about}", "bold"), f"  {analysis.agent}"
        )
    )
    task = f"task {cell(analysis.task_id)}, reward {cell(analysis.reward)}"
    out.print(f"analysis {analysis.analysis_id}, run {analysis.run_id}, {task}", style="dim")
    if analysis.agent_version:
        out.print(f"agent version {analysis.agent_version}", style="dim")
    if analysis.source:
        out.print(Text(f"source {analysis.source}", "dim"), soft_wrap=True)
    if analysis.evaluated_model:
        out.print(Text(f"evaluated model {analysis.evaluated_model}", "dim"), soft_wrap=True)
    _print_result(analysis)
    if proof_line(analysis):
        out.print()
        _print_proof(out, analysis, 0)
    elif analysis.replay:
        indented(out, f"\nReplay: {analysis.replay.state}. {analysis.replay.detail}", 0, "dim")
    if analysis.verification:
        out.print("\nSecond opinion", style="bold")
        _print_result(analysis.verification)
    if analysis.analysis_trace:
        # It is slow to import, and only `show` needs it.
        from traceqa.analysis.transcript import SECOND_TRANSCRIPT_FILE, transcript_losses

        seen = "" if analysis.coverage is None else f", shown {analysis.coverage:.0%} of the agent's actions"
        if analysis.cached:
            spent = "reused from an earlier run"
        else:
            spent = f"{analysis.seconds:.1f} s, cost {dollars(analysis.cost_usd)}"
        out.print("\nInvestigation", style="bold")
        indented(out, f"{analysis.model}, {count(analysis.turns, 'turn')}{seen}, {spent}{_tokens(analysis)}", 2, "dim")
        _print_investigation(analysis.analysis_trace, whole)
        second = analysis.analysis_trace.with_name(SECOND_TRANSCRIPT_FILE)
        if second.exists():
            out.print("\nThe second opinion's investigation", style="bold")
            _print_investigation(second, whole)
        for loss in transcript_losses(analysis):
            out.print(Text(f"\n{visible(loss)}", "yellow"), soft_wrap=True)
        out.print(f"\nIts own trace: {analysis.analysis_trace}", style="dim", soft_wrap=True)


def _print_result(result: Result) -> None:
    verdict = dict(result.verdict or result.claim or {})
    out.print()
    indented(out, result.detail or verdict.pop("reasoning", ""), 2)
    if verdict:
        out.print("\nVerdict" if result.verdict else "\nWhat was claimed", style="bold")
        indented(out, flatten(verdict), 2)
    if result.evidence:
        out.print("\nEvidence", style="bold")
    for evidence in result.evidence:
        indented(out, evidence.place + (f" (step {evidence.step})" if evidence.step else ""), 2, "cyan")
        indented(out, evidence.quote)


def _print_investigation(path: Path, whole: bool) -> None:
    from traceqa.analysis.transcript import turns_in

    for number, turn in enumerate(turns_in(path), 1):
        if turn.said:
            indented(out, f"{number}. {turn.said if whole else one_line(turn.said, 300)}", 2, "italic")
        for call in turn.calls:
            if whole:
                arguments = visible(flatten(call.arguments))
            elif call.name == "submit_verdict":
                arguments = ""  # The verdict has been printed already.
            else:
                arguments = one_line(flatten(call.arguments), 300)
            indented(out, Text.assemble(f"{number}. ", (one_line(call.name), "bold"), " ", arguments), 2)
            lines = call.output.splitlines()
            shown = lines if whole else _first_lines(lines)
            if shown:
                indented(out, "\n".join(shown), 7, "red" if call.is_error else "dim")


def _first_lines(lines: list[str]) -> list[str]:
    shown = [one_line(line, 160) for line in lines[:_OUTPUT_LINES_SHOWN]]
    if len(lines) > len(shown):
        shown.append(f"… {count(len(lines) - len(shown), 'more line')} (--full shows all)")
    return shown


def print_review(review: Review) -> None:
    out.print(f"\nReview {review.review_id}", style="bold")
    indented(out, review.statement, 2)
    indented(out, EFFECT_OF_A_REVIEW, 2, "dim")
