"""Evidence in its place: the quote with what stands around it."""

import posixpath
from pathlib import Path
from typing import NamedTuple

from traceqa.core.result import Evidence
from traceqa.core.text import find_quote
from traceqa.sources.file import File
from traceqa.workspace.contents import Contents

_LINES_AROUND = 4
_CHARACTERS_AROUND = 500


class Passage(NamedTuple):
    """A quote as its file spells it, with the text on either side."""

    before: str
    quote: str
    after: str


def passage(evidence: Evidence, files: Contents) -> Passage | None:
    """None if the file no longer holds the quote. What is said of a screenshot stands alone."""
    if not evidence.line:
        return Passage(before="", quote=evidence.quote, after="")
    lines = files.text(evidence.file).split("\n")
    index = evidence.line - 1
    text = "\n".join(lines[index:])
    span = find_quote(text, evidence.quote)
    if not span:
        return None
    start, end = span
    lines_above = lines[max(0, index - _LINES_AROUND) : index]
    before = "\n".join([*lines_above, text[:start]])
    lines_after = text[end : end + _CHARACTERS_AROUND].split("\n")[: _LINES_AROUND + 1]
    return Passage(before=before[-_CHARACTERS_AROUND:], quote=text[start:end], after="\n".join(lines_after).rstrip())


def screenshot(evidence: Evidence, files: Contents) -> bytes | None:
    """The picture that is the evidence, or else the one of the step that is quoted."""
    if not evidence.line:
        return files.get(evidence.file)
    folder = posixpath.dirname(evidence.file).removesuffix("steps")
    return files.get(posixpath.join(folder, f"screenshots/step_{evidence.step or 0:04}.png"))


def inside(root: Path, name: str) -> Path | None:
    """The file, if it is within `root`. A store may have come from anywhere, so even its own paths are checked."""
    return File(root).inside(name) if root.is_dir() else None
