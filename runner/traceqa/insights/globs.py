"""Matching many globs against many texts. `*` is any run of characters, `?` is one, and nothing else is special.

Ten thousand globs take seconds to compile as regular expressions, and longer to try on each text in turn. So a glob is
read once, a character at a time, against all the texts together. A set of texts is an integer with a bit for each.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

# For each position in a text, a set of texts.
_TextsByPosition = dict[int, int]


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text


def members(texts: int) -> Iterator[int]:
    """The index of each text in a set."""
    while texts:
        index = texts.bit_length() - 1
        yield index
        texts ^= 1 << index


class GlobIndex:
    """A list of texts, prepared so that a glob finds all its matches at once. Nothing matches a None."""

    def __init__(self, texts: Sequence[str | None]) -> None:
        self._equal_to: dict[str, int] = defaultdict(int)
        for index, text in enumerate(texts):
            if text is not None:
                self._equal_to[text] |= 1 << index
        self._all = sum(self._equal_to.values())
        self._of_length: _TextsByPosition = defaultdict(int)
        self._with_character: dict[str, _TextsByPosition] = defaultdict(lambda: defaultdict(int))
        self._with_any_character: _TextsByPosition = defaultdict(int)
        for text, equal in self._equal_to.items():
            self._of_length[len(text)] |= equal
            for position, character in enumerate(text):
                self._with_character[character][position] |= equal
                self._with_any_character[position] |= equal

    def equal_to(self, text: str) -> int:
        return self._equal_to.get(text, 0)

    def matching(self, glob: str) -> int:
        # These are the texts that fit the glob so far, by the position that the match has reached in them.
        reached = {0: self._all}
        follows_a_star = False
        for character in glob:
            if character == "*":
                follows_a_star = True
                continue
            wanted = self._with_any_character if character == "?" else self._with_character.get(character, {})
            reached = _step_after_star(reached, wanted) if follows_a_star else _step(reached, wanted)
            follows_a_star = False
            if not reached:
                return 0
        matches = 0
        for position, texts in reached.items():
            matches |= texts if follows_a_star else texts & self._of_length.get(position, 0)
        return matches


def _step(reached: _TextsByPosition, wanted: _TextsByPosition) -> _TextsByPosition:
    """Move on by one character, in the texts that have the wanted one there."""
    following = {}
    for position, texts in reached.items():
        fitting = texts & wanted.get(position, 0)
        if fitting:
            following[position + 1] = fitting
    return following


def _step_after_star(reached: _TextsByPosition, wanted: _TextsByPosition) -> _TextsByPosition:
    """Move on past each later place where a text has the wanted character."""
    following = {}
    texts = 0
    for position in sorted(reached.keys() | wanted.keys()):
        texts |= reached.get(position, 0)
        fitting = texts & wanted.get(position, 0)
        if fitting:
            following[position + 1] = fitting
    return following
