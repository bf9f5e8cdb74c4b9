"""The first release (commit 9bdeb74), for benchmarks that measure today's code beside it."""

import compileall
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT

COMMIT = "9bdeb74"


@dataclass
class Release:
    """The release's source in a folder. It runs on today's interpreter and dependencies."""

    folder: Path

    @property
    def python(self):
        """An interpreter that imports the release, as do the processes that it starts."""
        return ["env", f"PYTHONPATH={self.folder / 'runner'}", sys.executable]

    @property
    def command(self):
        """The release's `traceqa`, to give to `measured` as its `command`."""
        return [*self.python, "-m", "traceqa"]


@contextmanager
def first_release():
    archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], capture_output=True)
    if archive.returncode:
        sys.exit(f"This measure needs commit {COMMIT}. In a shallow clone, run `git fetch --unshallow` first.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        # An installed package has its bytecode, so compiling is no part of what is measured.
        compileall.compile_dir(Path(folder, "runner"), quiet=1)
        yield Release(Path(folder))
