"""Each cheap test that spares a search must give the answer that the search would."""

import re

from hypothesis import given
from hypothesis import strategies as st

from traceqa.workspace.action_list import _words
from traceqa.workspace.cues import cues_in
from traceqa.workspace.secrets import EMAILS, PATTERNS, PHONES

CUES = [cue for pattern in (*PATTERNS, EMAILS, PHONES) for cue in pattern.cues]


@given(st.lists(st.sampled_from(CUES) | st.text(max_size=3)))
def test_cues_are_found_wherever_they_stand(pieces):
    text = "some words " * 100 + "".join(pieces).lower()
    assert cues_in(text, CUES) == {cue for cue in CUES if cue in text}


def test_a_cue_is_found_across_the_pieces_of_a_huge_text():
    for before in range(1, 15):
        assert "--password-stdin" in cues_in("x" * (2**18 - before) + "--password-stdin" + "x" * 100, CUES)


@given(st.text() | st.lists(st.sampled_from("a_1é…٣\ud800 \n\x1c=-(.")).map("".join))
def test_words_and_operators_are_those_of_the_plain_pattern(text):
    assert _words(text) == " ".join(re.findall(r"\w+|[=!<>+*/%&|^~#-]", text))
