"""python -m benchmarks [NAME...]"""

import compileall
import contextlib
import os
import sys
import tempfile

from benchmarks import batch, cluster, containers, decisions, preparing, reading, replay, scale, scout, web
from tests.support import ROOT

MEASURES = [
    *batch.MEASURES,
    *containers.MEASURES,
    *preparing.MEASURES,
    *reading.MEASURES,
    *replay.MEASURES,
    *decisions.MEASURES,
    *web.MEASURES,
    *cluster.MEASURES,
    *scout.MEASURES,
    *scale.MEASURES,
]


def main(names):
    known = {measure.__name__: measure for measure in MEASURES}
    if unknown := set(names) - known.keys():
        sys.exit(f"There is no measure {min(unknown)!r}. Choose among: {', '.join(known)}.")
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_", "HUD_"))]:
        del os.environ[name]
    compileall.compile_dir(ROOT / "runner", quiet=1)  # As it is in an installed package.
    print("| Measure | Result | Target | Met | From |\n|---|---|---|---|---|")
    for name in names or known:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for row in known[name]():
                print(row, flush=True)


main(sys.argv[1:])
