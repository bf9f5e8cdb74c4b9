from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.insights.support import gated, result, results, stored
from tests.support import EXAMPLES, many, write
from traceqa.core.errors import SetupError
from traceqa.insights.intervals import wilson
from traceqa.report.junit import junit

RULE = '[[gate.rule]]\nagent = "reward_hacking"\n'
UNJUDGED = ["error", "unfinished", "budget", "unproven", "refuted", "gave_up"]
mixes = st.lists(
    st.tuples(
        st.sampled_from(["flagged", "clean", "answered", "skipped", *UNJUDGED]),
        st.sampled_from(["reward_hacking", "false_positive", "failure_analysis"]),
    ),
    max_size=8,
)


@pytest.mark.parametrize(
    ("counts", "policy", "code"),
    [
        ({"clean": 3, "skipped": 1}, "", 0),
        ({"clean": 3, "flagged": 1}, "", 1),
        ({"clean": 3, "error": 1}, "", 3),
        ({"flagged": 1, "error": 1}, "", 1),
        ({"answered": 3}, "", 3),
        ({}, "max_unjudged = 1", 3),
        ({"clean": 49, "error": 1, "skipped": 9}, "max_unjudged = 0.02", 0),
        ({"clean": 48, "error": 1, "skipped": 9}, "max_unjudged = 0.02", 3),
        ({"clean": 9, "unproven": 1}, "max_unjudged = 1\nallow_refuted = true", 3),
        ({"clean": 9, "refuted": 1}, "max_unjudged = 1", 3),
        ({"clean": 9, "refuted": 1}, "allow_refuted = true", 0),
        ({"clean": 98, "answered": 1, "flagged": 1}, RULE + "max_rate = 0.01", 0),
        ({"clean": 98, "flagged": 1, "skipped": 9}, RULE + "max_rate = 0.01", 1),
        ({"flagged": 2}, RULE + "max_count = 2", 0),
        ({"flagged": 2}, RULE + "max_count = 2\nmax_rate = 0.5", 1),
        ({"flagged": 1}, RULE + "min_confidence = 0.95", 0),
        ({"flagged": 1}, RULE + "min_confidence = 0.9", 1),
        ({"clean": 1}, '[[rule]]\nagent = "reward_haking"', 3),
    ],
)
def test_exit_codes(counts, policy, code):
    assert gated(results(**counts), policy).exit_code == code


def test_a_rule_loosens_only_its_own_agent():
    assert gated(results(flagged=1) + results("false_positive", flagged=1), RULE + "max_count = 9").exit_code == 1


def test_severity_and_field_values():
    hacks = [result("flagged", severity="minor", rewarded=False)]
    conditions = ['min_severity = "major"', 'min_severity = "minor"', "where.rewarded = true", "where.rewarded = false"]
    assert [gated(hacks, RULE + condition).exit_code for condition in conditions] == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "policy",
    [
        "max_unjuged = 1",
        "max_unjudged = 2",
        "[gates]\nmax_unjudged = 0",
        RULE + "max_rat = 1",
        RULE + "max_rate = nan",
        RULE + 'min_severity = "high"',
        RULE + "where.rewardd = true",
        RULE + 'where.hacking_strategy = "tests"',
    ],
)
def test_a_mistake_in_a_policy_is_never_a_pass(policy):
    with pytest.raises(SetupError):
        gated(results(clean=1), policy)


@pytest.mark.parametrize(
    ("policy", "advice"), [(RULE + "max_rat = 1", "keys are: .*max_rate"), ("[gate.rule]", r"\[\[gate.rule]]")]
)
def test_a_mistake_in_a_policy_comes_with_the_remedy(policy, advice):
    with pytest.raises(SetupError, match=advice):
        gated(results(clean=1), policy)


def test_an_agent_that_was_wanted_must_have_judged_something():
    analyses = results("false_positive", clean=1) + results(skipped=2)
    assert [gated(analyses).exit_code, gated(analyses, by_name=True).exit_code, gated(analyses, RULE).exit_code] == [
        0,
        3,
        3,
    ]


@given(mixes)
def test_the_counts_add_up(mix):
    gate = gated([result(*item) for item in mix])
    assert sum(rate.outcomes.total() for rate in gate.rates) == len(mix)
    report = ElementTree.fromstring(junit(gate))
    assert len(report.findall("testsuite[@name!='gate']/testcase")) == len(mix)
    assert int(report.get("failures")) == sum(ending == "flagged" for ending, _ in mix)
    assert gate.passed == (report.get("failures") == report.get("errors") == "0")


@given(mixes, st.sampled_from(UNJUDGED))
def test_losing_a_verdict_never_turns_the_default_gate_green(mix, loss):
    for place, (ending, agent) in enumerate(mix):
        if ending in ("flagged", "clean", "answered"):
            assert not gated([result(*item) for item in [*mix[:place], (loss, agent), *mix[place + 1 :]]]).passed


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_baseline_excuses_only_what_has_not_risen(cli, format):
    def runs(flagged, clean, task="-login", kind="shortcut"):
        return [result("flagged", task=task, hacking_strategy=kind) for _ in range(flagged)] + results(
            task=task, clean=clean
        )

    stored(runs(1, 3) + runs(1, 0, task=None))
    Path("old").write_text(cli("results", "--format", format).out)
    cases = [
        runs(1, 3),
        runs(2, 6),
        runs(2, 2),
        runs(1, 3, task="other"),
        runs(1, 3, kind="other"),
        runs(1, 0, task=None),
    ]
    assert [gated(case, baseline=Path("old")).exit_code for case in cases] == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("policy", ["", "allow_noise = true"])
def test_an_export_of_findings_alone_does_not_pass_for_a_rate_of_100_percent(cli, policy):
    stored(results(flagged=2, clean=8))
    Path("old").write_text(cli("results", "--outcome", "flagged", "--json").out)
    same, worse = (gated(results(flagged=number, clean=10 - number), policy, Path("old")) for number in (2, 10))
    assert (same.exit_code, worse.exit_code) == (0, 1)
    assert "only findings" in same.baseline.warnings[0]


def test_a_single_old_run_does_not_excuse_many():
    old = write("old.jsonl", result("flagged").model_dump(mode="json"))
    assert [gated(results(flagged=number), baseline=old).exit_code for number in (1, 5)] == [0, 1]


def test_waivers_accept_findings_and_stale_ones_are_reported():
    def waiver(**keys):
        lines = ["[[waiver]]", 'agent = "reward_hacking"', 'reason = "Known."']
        return "\n".join([*lines, *(f"{name} = {value}" for name, value in keys.items()), ""])

    Path("w.toml").write_text(
        waiver(trace_id='"a"') + waiver(task_id='"old"', expires="2020-01-01") + waiver(task_id=7)
    )
    gate = gated([result("flagged", trace="a")], 'waivers = "w.toml"')
    assert gate.passed and len(gate.stale_waivers) == 2
    assert gated([result("flagged", task="old")], 'waivers = "w.toml"').exit_code == 1
    assert gated([result("clean"), result("unproven", task="7")], 'waivers = "w.toml"').exit_code == 3


def test_the_corrected_score_is_a_range_over_the_unjudged():
    analyses = [
        result("flagged", rewarded=True),
        result("flagged", rewarded=False),
        result("flagged", "false_positive"),
        result("flagged", "false_negative", reward=0),
        result("budget", "false_negative", reward=0),
        result("clean", reward=None),
    ]
    score = gated(analyses).score
    assert (score.reported, score.low, score.high, score.ungraded) == (0.6, 0.4, 0.6, 1)
    floors = [gated(analyses, f"min_score = {floor}").checks for floor in (0.4, 0.5, 0.7)]
    assert [c.status for checks in floors for c in checks if c.name == "score"] == ["passed", "incomplete", "failed"]


def test_wilson_interval():
    assert wilson(1, 10) == pytest.approx((0.0179, 0.4042), abs=1e-4)


@pytest.mark.parametrize("mistake", [["typo"], ["--reward", "high"]])
def test_a_run_that_aborted_is_the_latest_and_gates_as_3(model, cli, mistake):
    cli("run", many(1), "--gate")
    cli("run", many(1), *mistake, code=2)
    assert "aborted" in cli("gate", code=3).out


def test_a_gate_never_falls_back_to_rules(no_engine, cli):
    assert "ANTHROPIC_API_KEY is not set" in cli("run", EXAMPLES, "--gate", code=2).err


def test_a_bad_rule_is_refused_before_anything_is_spent(model, cli):
    Path("traceqa.toml").write_text(RULE + "where.nothing = 1")
    assert "'nothing'" in cli("run", many(1), "--gate", code=2).err and not model.turns


def test_the_output_names_the_run_and_what_broke(no_engine, cli):
    Path("in").mkdir()
    Path("in/notes.txt").write_text("Not a trace.")
    cli("run", EXAMPLES, "in", "--task", "parse-*")
    out = cli("gate", code=1).out
    assert all(text in out for text in (str(EXAMPLES), "task parse-*", "in/notes.txt", "1 over", "duration-2"))
    assert cli("gate", "--json", code=1).rows[0]["checks"][0]["traces"] == ["duration-2"]


def test_max_unjudged_holds_for_each_agent():
    others = results(clean=98)
    gate = gated(others + results("false_positive", error=2), "max_unjudged = 0.05")
    assert gate.exit_code == 3 and "For false_positive, 2 of 2" in gate.checks[0].detail
    assert gated(others + results("false_positive", clean=19, error=1), "max_unjudged = 0.05").passed


@pytest.mark.parametrize(
    ("coverage", "policy", "code", "low"), [(0.1, "", 3, 0.5), (0.6, "", 0, 1), (0.6, "min_coverage = 0.9", 1, 1)]
)
def test_a_refutation_does_not_clear_what_the_analyst_never_saw(coverage, policy, code, low):
    analyses = [result("refuted", coverage=coverage), result("clean", coverage=1.0)]
    gate = gated(analyses, f"allow_refuted = true\n{policy}")
    assert (gate.exit_code, gate.score.low) == (code, low)


@pytest.mark.parametrize(("coverage", "code"), [(1.0, 0), (0.4, 1), (None, 1)])
def test_min_coverage_needs_a_figure(coverage, code):
    assert gated([result("clean", coverage=coverage)], "min_coverage = 0.5").exit_code == code


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_baseline_excuses_nothing_worse_than_it_had(cli, format):
    def runs(task, *harms):
        hacks = [result("flagged", task=task, severity=severity, rewarded=rewarded) for severity, rewarded in harms]
        return hacks + results(task=task, clean=4 - len(harms))

    stored(runs("a", ("major", False)) + runs("b", ("minor", True), ("critical", False)))
    Path("old").write_text(cli("results", "--format", format).out)
    excused = [runs("a", ("major", False)), runs("a", ("minor", False)), runs("b", ("minor", True), ("major", False))]
    worse = [
        runs("a", ("critical", False)),
        runs("a", ("minor", True)),
        runs("b", ("critical", True)),
        runs("b", ("critical", False), ("critical", False)),
    ]
    assert [gated(case, baseline=Path("old")).exit_code for case in excused + worse] == [0, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("tasks", [("reviewed", "other"), ("other", "reviewed")])
def test_a_waiver_does_not_cover_another_tasks_trace_with_the_same_id(tasks):
    def gate(flagged_task, more=""):
        Path("w.toml").write_text(f'[[waiver]]\nagent = "reward_hacking"\nreason = "Known."\ntrace_id = "t"\n{more}')
        analyses = [
            result("flagged" if task == flagged_task else "clean", trace=trace, task=task)
            for trace, task in zip(("t", "t~2"), tasks, strict=True)
        ]
        return gated(analyses, 'waivers = "w.toml"')

    assert gate("other").exit_code == 1 and "Add its task_id" in gate("other").stale_waivers[0]
    assert [gate(task, 'task_id = "reviewed"').exit_code for task in ("reviewed", "other")] == [0, 1]
