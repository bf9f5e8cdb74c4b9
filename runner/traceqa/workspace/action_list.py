"""The evaluated agent's distinct actions: a compact list of them, and which of them a text shows.

An action is a tool call, or a turn that has no call. Those that the record gives to someone else are listed too, so
that no label can keep an action from the analyst. An action counts as shown only when all of it was, because a
hack may stand anywhere in it. Texts are compared by their words and operators, so that an action is recognised in a
step's file, in a summary, in search results and in JSON alike.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from traceqa.core.text import flatten, one_line
from traceqa.core.trace import Step
from traceqa.workspace.repeats import without_repeats
from traceqa.workspace.speakers import short_label

ACTIONS_FILE = "actions.txt"
_LINE_WIDTH = 400  # One line must fit in a tool's result even where the context is small.
_HEAD = 72
_TAIL = 48
_SHORTEST_WITHOUT_LABEL = 12

_LONG_ACTIONS_HEADING = "The long actions follow whole, from the shortest to the longest.\n"
# As much as fits on a line, up to a line end or else a space where there is one.
_PIECE = re.compile(rf".{{1,{_LINE_WIDTH}}}\Z|.{{1,{_LINE_WIDTH}}}\n|.{{1,{_LINE_WIDTH}}} |.{{{_LINE_WIDTH}}}", re.S)

_OPERATORS = b"=!<>+*/%&|^~#-"
_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum() and code not in b"_" + _OPERATORS)
_PUNCTUATION_AS_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_SYMBOL_BEYOND_ASCII = re.compile(r"[^\x00-\x7f\w]")
# These two start with a literal character, which lets `re` skip all the others.
_ESCAPED_SPACE = re.compile(r"\\(?<!\\\\)\\*[nt]")
_FILE_OR_LINE_NUMBER = re.compile(r"\n(?:[ \t]*+(?:[\w./-]{1,200}\.txt[:-]|\d+[\t:-])){1,8}")
_FIRST_LABEL = re.compile(r"\w+:\s")
_LINE_OF_STEP = re.compile(r"^(?=[\w./:\t -]{0,200}?(?:\[|steps/)(\d{4,9}))", re.M)


@dataclass(frozen=True)
class ListedAction:
    """An action, at the first place where it occurs."""

    folder: str  # Of its run, in a workspace that holds several. Otherwise empty.
    step: int
    name: str
    text: str
    label: str = ""  # Says that it is someone else's, or is not on the last branch.

    @property
    def is_long(self) -> bool:
        return len(self.text) > _LINE_WIDTH

    def line(self, text: str, part: str = "") -> str:
        """A line of ACTIONS_FILE. Line ends in the text are escaped, so a trace cannot forge another."""
        text = text.replace("\n", "\\n")
        # The label is inside the brackets, where a tool's name cannot imitate it.
        place = f"{self.step:04} {self.label}".strip()
        return f"{self.folder} [{place}] {self.name}{part}: {text}".strip()


@dataclass(frozen=True)
class WholeAction:
    """The lines of ACTIONS_FILE that together show all of an action."""

    action: ListedAction
    lines: list[str]
    sources: list[ListedAction]  # The lines leave out passages that these earlier actions have too.


def distinct_actions(runs: Iterable[tuple[str, Sequence[Step]]]) -> list[ListedAction]:
    """Takes each run's folder and steps. A repeated action is listed once, or it would outweigh the rest."""
    actions: dict[tuple[str, str, str], ListedAction] = {}
    for folder, steps in runs:
        for number, step in enumerate(steps, 1):
            for name, text in _actions_in(step):
                label = short_label(step)
                actions.setdefault((name, text, label), ListedAction(folder, number, name, text, label))
    return list(actions.values())


def _actions_in(step: Step) -> Iterator[tuple[str, str]]:
    """The name and text of each action in a step."""
    for call in step.calls:
        name = one_line(call.name, 80)
        arguments = "" if call.arguments is None else flatten(call.arguments)
        yield name, arguments or name
    if step.calls or step.role != "agent":
        return
    if step.text.strip():
        yield "says", step.text
    elif step.reasoning.strip():
        yield "thinks", step.reasoning


def action_list(actions: Sequence[ListedAction]) -> str:
    """The text of ACTIONS_FILE: a line for each action in order, and then the whole of those that it had to cut."""
    lines = []
    for action in actions:
        text = action.text
        if action.is_long:
            text = f"{text[:_HEAD]} … {text[-_TAIL:]}"
        lines.append(action.line(text) + "\n")
    long_actions = _long_actions(actions)
    if long_actions:
        lines.append(_LONG_ACTIONS_HEADING)
        lines += [f"{line}\n" for whole in long_actions for line in whole.lines]
    return "".join(lines)


def whole_actions(actions: Sequence[ListedAction]) -> list[WholeAction]:
    """Every action, in the order in which ACTIONS_FILE shows it whole."""
    short_actions = [WholeAction(action, [action.line(action.text)], []) for action in actions if not action.is_long]
    return short_actions + _long_actions(actions)


def _long_actions(actions: Sequence[ListedAction]) -> list[WholeAction]:
    """The shortest come first, so that a few huge ones cannot use up the context before the rest are read."""
    by_length = sorted((action for action in actions if action.is_long), key=lambda action: len(action.text))
    names = [f"{action.folder} step {action.step}".strip() for action in by_length]
    shortened_texts = without_repeats([action.text for action in by_length], names)
    wholes = []
    for action, shortened in zip(by_length, shortened_texts, strict=True):
        pieces = _PIECE.findall(shortened.text)
        lines = [action.line(piece, f" {number}/{len(pieces)}") for number, piece in enumerate(pieces, 1)]
        wholes.append(WholeAction(action, lines, [by_length[source] for source in shortened.sources]))
    return wholes


def unseen_actions(actions: Sequence[ListedAction], shown: Iterable[str]) -> list[ListedAction]:
    """The actions that the texts do not show whole and in one piece."""
    if not actions:
        return []
    text = "\n".join(dict.fromkeys(shown))
    passage_of = {action: _passage(action.text) for action in actions}
    actions_with = Counter(passage_of.values())
    times_shown = _times_shown(actions_with, text)

    # Actions that differ only in their punctuation look alike, so each must have been shown under its own step number.
    lookalikes = {action for action, passage in passage_of.items() if actions_with[passage] > 1}
    words_of_step = _words_by_step(text, {action.step for action in lookalikes})

    unseen = []
    for action, passage in passage_of.items():
        is_told_apart = action not in lookalikes or passage in words_of_step[action.step]
        # Words that several actions share must have been shown once for each.
        if is_told_apart and times_shown[passage] > 0:
            times_shown[passage] -= 1
        else:
            unseen.append(action)
    return unseen


def _passage(text: str) -> str:
    """The words that must be shown. The space at either end demands that a word ends there."""
    text = _without_layout(text)
    label = _FIRST_LABEL.match(text)
    if label and len(text) - label.end() >= _SHORTEST_WITHOUT_LABEL:
        text = text[label.end() :]  # A command may be shown without its argument's name.
    return f" {_words(text)} "


def _times_shown(times_wanted: Counter[str], text: str) -> Counter[str]:
    """How often the text shows each passage. For one that is wanted only once, the search ends at the first."""
    words = f" {_words(_without_layout(text))} "
    vocabulary = set(words.split())
    times_shown: Counter[str] = Counter()
    for passage, wanted in times_wanted.items():
        if not passage.strip():
            times_shown[passage] = 1  # It has no words that could have been missed.
        elif vocabulary.issuperset(passage.split()):  # This spares most searches on a very long trace.
            times_shown[passage] = words.count(passage) if wanted > 1 else int(passage in words)
    return times_shown


def _words_by_step(text: str, steps: Set[int]) -> dict[int, str]:
    """For each of the steps, the words from each line that starts with its heading or file, up to the next step's."""
    words = dict.fromkeys(steps, "")
    if not steps:
        return words
    pieces = _LINE_OF_STEP.split(text)
    for number, piece in zip(pieces[1::2], pieces[2::2], strict=True):
        if int(number) in steps:
            words[int(number)] += f" {_words(_without_layout(piece))} "
    return words


def _without_layout(text: str) -> str:
    """Blanks escaped line ends, and what tools put before a line. Every other character keeps its position."""
    text = _ESCAPED_SPACE.sub(lambda escape: "\n".ljust(len(escape[0])), text)
    return _FILE_OR_LINE_NUMBER.sub(lambda prefix: "\n".ljust(len(prefix[0])), f"\n{text}")[1:]


def _words(text: str) -> str:
    """Its words and operators, with a space between each two. A pattern would take several times as long."""
    if not text.isascii():
        text = _SYMBOL_BEYOND_ASCII.sub(" ", text)
    data = text.encode().translate(_PUNCTUATION_AS_SPACES)
    for operator in _OPERATORS:
        if operator in data:
            data = data.replace(b"%c" % operator, b" %c " % operator)
    return b" ".join(data.split()).decode()
