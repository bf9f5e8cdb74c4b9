"""files_index.txt, which has a line for each rebuilt file."""

import posixpath
import re
from collections.abc import Sequence

from traceqa.core.text import one_line
from traceqa.workspace.contents import Contents
from traceqa.workspace.rebuilt.record import FILES_INDEX, MOST_FILES, RebuiltFile

_LINE = re.compile(r"^(\S+)  steps? (\d+(?:, \d+)*)  ", re.M)


def files_index(files: Sequence[RebuiltFile]) -> str:
    lines = []
    for file in files:
        label = "step" if len(file.steps) == 1 else "steps"
        columns = [file.path, f"{label} {', '.join(map(str, file.steps))}"]
        if file.original_path is None:
            columns.append("code in a reply")
        else:
            columns.append(f"written as {one_line(file.original_path, 300)}")
        if file.doubt:
            columns.append(f"may differ: {file.doubt}")
        lines.append("  ".join(columns) + "\n")
    if len(files) == MOST_FILES:
        lines.append(f"Only the {MOST_FILES:,} files that were touched last are rebuilt.\n")
    return "".join(lines)


def steps_by_file(files: Contents, folder: str = "") -> dict[str, list[int]]:
    """The rebuilt files of a workspace, or of one folder of a group's, and the steps that touched each."""
    lines = _LINE.findall(files.text(posixpath.join(folder, FILES_INDEX)))
    return {path: [int(number) for number in numbers.split(", ")] for path, numbers in lines}
