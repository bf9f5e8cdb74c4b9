"""The web app and a run in another process share a store."""

import threading

from tests.loopback.model import at_once
from tests.support import eventually, many
from tests.web.support import serve
from traceqa.core.settings import load_settings
from traceqa.store.store import Store


def test_starting_the_web_app_leaves_a_runs_rows_alone(model, start):
    release = threading.Event()
    model.script = lambda turn: release.wait(120) and at_once(turn)
    many(4)
    run = start("run", "traces.jsonl", "-a", "reward_hacking", "-j", "1", "--gate")
    eventually(lambda: model.turns)
    with Store(load_settings().store) as store:

        def states():
            return sorted(analysis.state for analysis in store.analyses(store.run().run_id))

        eventually(lambda: len(states()) == 4 and "idle" not in states())
        serve(start)
        assert states() == ["queued"] * 3 + ["running"]
    release.set()
    assert run.wait(120) == 0
