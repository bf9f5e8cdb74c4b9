"""Decoding a text's colour codes and escapes, while remembering where each character came from."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

# Every alternative of _INVISIBLE starts with a literal character. That lets `re` skip all other characters, which
# makes the search several times faster.
_BACKSLASHES = r"\\\\{0,3}"
_ESCAPE_CHARACTERS = ("␛", r"\x1b", r"\^\[", rf"{_BACKSLASHES}(?:x1[bB]|u001[bB]|0?33|e)", "%1[bB]")
_COLOUR_CODES = [rf"{escape}(?:\[[\d;:?]{{0,40}}[A-Za-z]|\(B)" for escape in _ESCAPE_CHARACTERS]
_HIDDEN_CHARACTERS = [r"<U\+[0-9A-F]{4,5}>", rf"{_BACKSLASHES}u(?:200[b-f]|2060|feff)"]
_JOINS_OF_STRINGS = [rf"""{quote}(?<=[\w-]{quote})(?: ?\+ ?)?["'](?=\w)""" for quote in ('"', "'")]
_INVISIBLE = re.compile("|".join([*_COLOUR_CODES, *_HIDDEN_CHARACTERS, *_JOINS_OF_STRINGS]))

_BACKSLASH_ESCAPE = re.compile(r"""\\\\{0,7}(?:u00[0-7][0-9a-fA-F]|x[0-7][0-9a-fA-F]|[nrt"'/$&!#@*;=:]|(?<= \\)\n)""")
_ENTITY = re.compile(r"&(?:quot|apos|amp|lt|gt|#\d{2,3}|#x[0-7][0-9a-fA-F]);")
_PERCENT_ESCAPE = re.compile(r"%(?:25){0,2}[0-7][0-9a-fA-F]")
_STARTS_OF_ESCAPES = "\"'\\<&%^␛\x1b"  # Every match of the four patterns above starts with one of these.
_BACKSLASHED = {"n": "\n", "r": "\n", "t": "\t", "\n": " "}


class Decoding:
    """One way to decode a text. The base class takes it as it is."""

    def __init__(self, text: str) -> None:
        self.text = text

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """Where a part of the decoded text stands in the original."""
        return start, end

    def decoded(self, escape: re.Pattern[str], decode: Callable[[re.Match[str]], str]) -> "Decoding":
        """With one more kind of escape decoded. It is this very object if the text has none."""
        if not escape.search(self.text):
            return self
        return _FurtherDecoding(self, escape, decode)


class _Replacement(NamedTuple):
    """Where one escape stands after decoding, and where it stood before."""

    start: int
    end: int
    source_start: int
    source_end: int


class _FurtherDecoding(Decoding):
    """Another decoding, with each escape replaced by one character or by none."""

    def __init__(self, source: Decoding, escape: re.Pattern[str], decode: Callable[[re.Match[str]], str]) -> None:
        super().__init__(escape.sub(decode, source.text))
        self._source = source
        self._escape = escape
        self._decode = decode

    def origin(self, start: int, end: int) -> tuple[int, int]:
        source_start, _ = self._source_of(start)
        _, source_end = self._source_of(end - 1)
        return self._source.origin(source_start, source_end)

    def _source_of(self, position: int) -> tuple[int, int]:
        """The part of the source that became the character at this position."""
        index = bisect_right(self._replacements, position, key=lambda replacement: replacement.start)
        if index == 0:
            return position, position + 1
        previous = self._replacements[index - 1]
        if position < previous.end:
            return previous.source_start, previous.source_end
        start = previous.source_end + position - previous.end
        return start, start + 1

    @cached_property
    def _replacements(self) -> list[_Replacement]:
        """Computed on first use, because only a text that holds a secret needs them."""
        replacements = []
        removed = 0
        for match in self._escape.finditer(self._source.text):
            start = match.start() - removed
            length = len(self._decode(match))
            replacements.append(_Replacement(start, start + length, match.start(), match.end()))
            removed += len(match[0]) - length
        return replacements


def decodings_of(text: str) -> list[Decoding]:
    """Every plausible decoding of a text.

    A colour code may stand inside a word or between two, and `%41` may be an escape or part of a password.
    """
    original = Decoding(text)
    if not any(character in text for character in _STARTS_OF_ESCAPES):
        return [original]
    joined = original.decoded(_INVISIBLE, lambda _: "")
    unescaped = _unescaped(joined)
    decodings = [unescaped]
    if joined is not original:
        decodings.append(_unescaped(original.decoded(_INVISIBLE, lambda _: " ")))
    url_decoded = unescaped.decoded(_PERCENT_ESCAPE, _decode_percent)
    if url_decoded is not unescaped:
        decodings.append(url_decoded)
    return decodings


def _unescaped(decoding: Decoding) -> Decoding:
    return decoding.decoded(_BACKSLASH_ESCAPE, _decode_backslash).decoded(_ENTITY, _decode_entity)


def _decode_backslash(match: re.Match[str]) -> str:
    escaped = match[0].lstrip("\\")
    if len(escaped) > 1:  # A character's code, as in \x41 and \u0041.
        return chr(int(escaped[1:], 16))
    return _BACKSLASHED.get(escaped, escaped)


def _decode_entity(match: re.Match[str]) -> str:
    return html.unescape(match[0])


def _decode_percent(match: re.Match[str]) -> str:
    return chr(int(match[0][-2:], 16))
