"""A window of a trace's steps, with the evidence marked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from traceqa.core.result import Evidence
from traceqa.core.text import find_quote
from traceqa.workspace.contents import Contents
from traceqa.workspace.files import read_steps
from traceqa.workspace.rebuilt import FILES_FOLDER
from traceqa.workspace.speakers import is_anothers_action
from traceqa.workspace.summary import Entry

WINDOW = 60  # How many steps a page shows.
_FOLDED_LINES = 14
_FOLDED_CHARACTERS = 1400
_MOST_CHARACTERS = 20_000


class TextPiece(NamedTuple):
    """A stretch of text that either is or is not a quote from the evidence."""

    text: str
    is_evidence: bool


@dataclass(frozen=True)
class MarkedText:
    """A step's text or a file, as a page shows it."""

    label: str
    pieces: list[TextPiece]
    is_folded: bool
    is_cut: bool


class TimelineStep(NamedTuple):
    """A step with its texts, and whether any evidence cites it."""

    entry: Entry
    texts: list[MarkedText]
    is_cited: bool
    is_set_apart: bool  # It is someone else's action, or is not on the last branch.


def window_start(step: int) -> int:
    """How many steps come before the window that holds this one."""
    windows_before = (max(step, 1) - 1) // WINDOW
    return windows_before * WINDOW


def tab_of(evidence: Evidence) -> Literal["timeline", "files", "logs", "details"]:
    if evidence.file.startswith(f"{FILES_FOLDER}/"):  # Several steps may have made the quote, so that none holds it.
        return "files"
    if evidence.step:
        return "timeline"
    if evidence.file.endswith("_logs.txt"):
        return "logs"
    return "details"


def timeline(files: Contents, start: int, cited: Sequence[Evidence]) -> Iterator[TimelineStep]:
    for number, step in enumerate(read_steps(files, start, start + WINDOW), start + 1):
        entry = Entry.of(number, step)
        quotes = [evidence.quote for evidence in cited if evidence.step == number]
        texts = [marked_text(label, text, quotes) for label, text in entry.parts]
        is_set_apart = is_anothers_action(step) or step.branch is not None
        yield TimelineStep(entry, texts, is_cited=bool(quotes), is_set_apart=is_set_apart)


def marked_text(label: str, text: str, quotes: Sequence[str] = (), may_fold: bool = True) -> MarkedText:
    """Split the text at its quotes. Of a very long text, only the part around the first quote is kept."""
    found = [find_quote(text, quote) for quote in quotes]
    spans = sorted(span for span in found if span)
    is_cut = len(text) > _MOST_CHARACTERS
    position = 0
    if spans and is_cut:
        first_quote_start, _ = spans[0]
        position = max(0, first_quote_start - _MOST_CHARACTERS // 2)
    end = position + _MOST_CHARACTERS
    pieces = []
    for quote_start, quote_end in spans:
        if quote_start < position or quote_start >= end:
            continue  # It overlaps the quote before it, or lies in the part that is cut.
        pieces.append(TextPiece(text[position:quote_start], is_evidence=False))
        pieces.append(TextPiece(text[quote_start:quote_end], is_evidence=True))
        position = quote_end
    pieces.append(TextPiece(text[position:end], is_evidence=False))
    is_long = len(text) > _FOLDED_CHARACTERS or text.count("\n") > _FOLDED_LINES
    return MarkedText(label, pieces, is_folded=may_fold and is_long and not spans, is_cut=is_cut)
