"""Finding which of many short cues a text holds, without a pass over the whole text for each."""

import string
from collections.abc import Collection
from functools import lru_cache

_WORD_BYTES = (string.ascii_lowercase + string.digits).encode()
_OTHERS_AS_SPACES = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256))
_LEAST_CUES_FOR_VOCABULARY = 30  # Listing a text's words costs about as much as this many passes.
_LEAST_CHARACTERS_FOR_VOCABULARY = 1000
_PIECE_CHARACTERS = 1 << 18  # The words of a huge text would not fit in memory all at once.


def cues_in(text: str, cues: Collection[str]) -> set[str]:
    """The cues that stand anywhere in the text. Both are in lower case."""
    if len(cues) < _LEAST_CUES_FOR_VOCABULARY or len(text) < _LEAST_CHARACTERS_FOR_VOCABULARY:
        return {cue for cue in cues if cue in text}
    overlap = max(map(len, cues))
    found: set[str] = set()
    for start in range(0, len(text), _PIECE_CHARACTERS):
        piece = text[start : start + _PIECE_CHARACTERS + overlap]
        # A text repeats its words, so its vocabulary is far shorter, and rules out most cues.
        vocabulary = b" ".join(set(_words(piece))).decode()
        found.update(cue for cue in cues if _longest_word(cue) in vocabulary and cue in piece)
    return found


def _words(text: str) -> list[bytes]:
    return text.encode("ascii", errors="replace").translate(_OTHERS_AS_SPACES).split()


@lru_cache(1024)
def _longest_word(cue: str) -> str:
    return max(_words(cue), key=len, default=b"").decode()
