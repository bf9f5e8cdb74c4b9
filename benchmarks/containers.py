"""How many containers a batch starts when many of its verdicts need no tool."""

from benchmarks.batch import run, two_in_five_call
from benchmarks.measuring import Row
from benchmarks.traces import traces
from tests.container_events import container_events
from tests.loopback.model import Model
from traceqa.core.settings import load_settings
from traceqa.sandbox.engine import Engine


def containers():
    engine = Engine(load_settings())
    engine.prepare()
    with Model(two_in_five_call(3), strict=False) as model, container_events(engine) as counts:
        rows = run(traces(50), model).rows
    started = counts[rows[0]["run_id"], "start"]
    without_tools = sum(row["turns"] == 1 for row in rows)
    origin = f"the engine's events; {without_tools} verdicts came in one turn"
    yield Row("Containers for 50 analyses, of which 60% call no tool", started, "", origin, at_most=20)


MEASURES = [containers]
