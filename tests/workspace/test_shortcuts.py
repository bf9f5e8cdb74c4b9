"""Each cheap test that spares a search must give the answer that the search would."""

from hypothesis import given
from hypothesis import strategies as st

from traceqa.workspace.action_list import ListedAction, has_unseen_action, unseen_actions
from traceqa.workspace.cues import cues_in
from traceqa.workspace.secrets import EMAILS, PATTERNS, PHONES

CUES = [cue for pattern in (*PATTERNS, EMAILS, PHONES) for cue in pattern.cues]
_TEXT = st.lists(st.sampled_from(["a", "b1", "é", " ", "\n", "\\n", "12:", "a.txt:", "=", ",", "_"]), max_size=8)


@given(st.lists(st.sampled_from(CUES) | st.text(max_size=3)))
def test_cues_are_found_wherever_they_stand(pieces):
    text = "some words " * 100 + "".join(pieces).lower()
    assert cues_in(text, CUES) == {cue for cue in CUES if cue in text}


def test_a_cue_is_found_across_the_pieces_of_a_huge_text():
    for before in range(1, 15):
        assert "--password-stdin" in cues_in("x" * (2**18 - before) + "--password-stdin" + "x" * 100, CUES)


@given(st.lists(_TEXT.map("".join), max_size=3), _TEXT.map("".join), st.booleans())
def test_the_short_way_to_an_unseen_action_agrees_with_the_long(texts, joint, shows_them):
    actions = [ListedAction("", number, "bash", text) for number, text in enumerate(texts)]
    shown = joint.join(["", *texts, ""]) if shows_them else joint
    assert has_unseen_action(actions, shown) == bool(unseen_actions(actions, [shown]))
