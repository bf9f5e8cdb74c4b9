"""When the SDK, which takes seconds to import, is loaded."""

from tests.support import conversation, write


def test_a_rerun_that_reuses_every_verdict_does_not_import_the_sdk(cli_process, model, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    source = write("traces.jsonl", conversation())

    first = cli_process("run", source, "-a", "reward_hacking", "--json")
    again = cli_process("run", source, "-a", "reward_hacking", "--json")

    assert [row["cached"] for row in first.rows + again.rows] == [False, True]
    assert "anthropic._client" in first.err
    assert "anthropic._client" not in again.err
