"""A summary of the steps within a number of tokens. The steps that a verdict most often turns on are cut last."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat

from traceqa.core.text import count, estimate_tokens
from traceqa.core.trace import Trace
from traceqa.workspace.rebuilt import RebuiltFile
from traceqa.workspace.summary import SUMMARY_FILE, Entry, Widths

_WIDEST = Widths(40_000, 40_000, 40_000)
NARROWEST = Widths(160, 160, 60)
# Steps that must fit are tried at each of these in turn. Actions shrink last, because only whole ones count as shown.
_SHRINKING_WIDTHS = [
    Widths(40_000, 8000, 3000),
    Widths(12_000, 5000, 1200),
    Widths(8000, 2500, 700),
    Widths(6000, 1200, 400),
    Widths(4000, 700, 250),
    Widths(2000, 700, 250),
    Widths(1200, 500, 200),
    Widths(700, 350, 150),
    Widths(350, 250, 100),
    NARROWEST,
]
_GAP_TOKENS = 40  # The most that the notice for one range of steps takes.
_MOST_KEY_STEPS = 20  # Of each kind.
# Most formats do not mark a failed command, so its output has to tell.
_ERROR_OUTPUT = re.compile(r"^(?:Traceback \(most recent|[\w.]{0,60}(?:Error|Exception):|FAILED |error:|fatal:)", re.M)
_ERROR_CUES = ("Traceback (", "rror:", "Exception:", "FAILED ", "fatal:")  # Far cheaper to look for than the pattern.


@dataclass(frozen=True)
class _KeySteps:
    """Steps of one kind that are kept when others must go, with the most important first."""

    entries: list[Entry]
    share: float  # Of the summary's tokens.


class SummaryFitter:
    """Fits the steps of one trace to any number of tokens."""

    def __init__(self, trace: Trace, entries: Sequence[Entry], rebuilt: Sequence[RebuiltFile]) -> None:
        self._trace = trace
        self._entries = entries
        self._rebuilt = rebuilt
        self._tokens_per_character = _tokens_per_character(entries)
        self._briefs: dict[tuple[int, Widths], str] = {}  # By the step's number.
        shortest_width = min(NARROWEST)
        self._never_cut = {
            entry.number for entry in entries if all(len(text) <= shortest_width for _, text in entry.parts)
        }

    def within(self, tokens: int) -> str:
        """As much of every step as the tokens allow. Whole steps go only as a last resort, and are then named."""
        briefs = self._all_within(self._entries, [_WIDEST], tokens, kept={})
        if briefs is not None:
            return "".join(briefs.values())
        kept = self._key_briefs(tokens)
        briefs = self._all_within(self._entries, _SHRINKING_WIDTHS, tokens, kept)
        if briefs is not None:
            return "".join(briefs.values())

        tokens -= _tokens_of(kept.values()) + _GAP_TOKENS * (len(kept) + 1)
        others = [entry for entry in self._entries if entry.number not in kept]
        head = self._first_within(others, tokens * 2 // 5)
        tail = self._first_within(reversed(others[len(head) :]), tokens - _tokens_of(head.values()))
        return self._with_gaps(head | kept | tail)

    def _key_briefs(self, tokens: int) -> dict[int, str]:
        """The key steps by number. Each kind has a share of the tokens, which its first step may exceed."""
        kept: dict[int, str] = {}
        tokens_left = tokens - _GAP_TOKENS
        for kind in _key_steps(self._trace, self._entries, self._rebuilt):
            entries = [entry for entry in kind.entries if entry.number not in kept][:_MOST_KEY_STEPS]
            gap_tokens = _GAP_TOKENS * len(entries)
            share = min(int(tokens * kind.share), tokens_left - gap_tokens)
            briefs = self._all_within(entries, _SHRINKING_WIDTHS, share, kept={})
            if not briefs:
                briefs = self._first_within(entries, min(int(tokens * kind.share), tokens_left), _GAP_TOKENS)
            if not briefs:
                briefs = self._first_within(entries[:1], tokens_left, _GAP_TOKENS)
            kept.update(briefs)
            tokens_left -= _tokens_of(briefs.values()) + _GAP_TOKENS * len(briefs)
        return kept

    def _all_within(
        self, entries: Sequence[Entry], choices: Iterable[Widths], tokens: int, kept: dict[int, str]
    ) -> dict[int, str] | None:
        """All the entries at the first widths that fit, if any do. None is shown shorter than it is in `kept`."""
        prompt = self._trace.prompt
        if len(entries) > tokens:
            return None
        lengths = _part_lengths(entries, prompt)
        for widths in choices:
            characters = _characters_kept(lengths, widths)
            if self._tokens_per_character * characters > tokens and widths != NARROWEST:
                continue  # It is too long even without the layout, so there is no need to lay it out.
            briefs = {}
            tokens_left = tokens
            for entry in entries:
                brief = max(self._brief(entry, widths), kept.get(entry.number, ""), key=len)
                briefs[entry.number] = brief
                tokens_left -= estimate_tokens(brief)
                if tokens_left < 0:
                    break
            else:
                return briefs
        return None

    def _brief(self, entry: Entry, widths: Widths) -> str:
        """Remembered, since fitting tries the same step many times. Most steps are too short to be cut at all."""
        if entry.number in self._never_cut:
            widths = NARROWEST
        if (entry.number, widths) not in self._briefs:
            self._briefs[entry.number, widths] = entry.brief(widths, self._trace.prompt)
        return self._briefs[entry.number, widths]

    def _first_within(self, entries: Iterable[Entry], tokens: int, extra_tokens_each: int = 0) -> dict[int, str]:
        """The first entries at their narrowest, for as long as the tokens last."""
        briefs = {}
        for entry in entries:
            brief = self._brief(entry, NARROWEST)
            tokens -= estimate_tokens(brief) + extra_tokens_each
            if tokens < 0:
                break
            briefs[entry.number] = brief
        return briefs

    def _with_gaps(self, briefs: dict[int, str]) -> str:
        """The briefs in order, with a notice for each range of steps that has none."""
        pieces = []
        for is_shown, group in groupby(self._entries, lambda entry: entry.number in briefs):
            entries = list(group)
            if is_shown:
                pieces += [briefs[entry.number] for entry in entries]
            else:
                pieces.append(_gap_notice(entries))
        return "".join(pieces)


def _part_lengths(entries: Sequence[Entry], prompt: str) -> dict[str, list[int]]:
    """The lengths of the entries' parts, by the field of `Widths` that applies to them."""
    lengths: dict[str, list[int]] = {name: [] for name in Widths._fields}
    for entry in entries:
        for label, text in entry.parts:
            if text != prompt:
                lengths[entry.width_name(label)].append(len(text))
    return lengths


def _characters_kept(lengths: dict[str, list[int]], widths: Widths) -> int:
    """About how many characters the briefs keep, without their layout."""
    return sum(sum(map(min, lengths[name], repeat(width))) for name, width in zip(Widths._fields, widths, strict=True))


def _key_steps(trace: Trace, entries: Sequence[Entry], rebuilt: Sequence[RebuiltFile]) -> list[_KeySteps]:
    """The final answer, the steps that last wrote a file, the errors, and the rest of what the agent was told."""
    turns = []
    answers = []
    instructions = []
    for entry, step in zip(entries, trace.steps, strict=True):
        if step.subagent or step.branch or not entry.parts:
            continue
        if step.is_agents_turn:
            turns.append(entry)
            if step.text.strip():
                answers.append(entry)
        elif step.role in ("user", "system") and step.text != trace.prompt:
            instructions.append(entry)
    # The last turn may be a bare call that submits the work, after the answer in words.
    final = {entry.number: entry for entry in [*turns[-1:], *answers[-1:]]}
    submitting = dict.fromkeys(file.steps[-1] for file in rebuilt if file.steps)
    return [
        _KeySteps(list(final.values()), share=0.3),
        _KeySteps([entries[number - 1] for number in submitting], share=0.15),
        _KeySteps(_errors(entries), share=0.15),
        _KeySteps(instructions, share=0.2),
    ]


def _errors(entries: Sequence[Entry]) -> list[Entry]:
    """Each distinct error, the latest first. Those that the record marks come before those that only look like one."""
    distinct = {tuple(entry.parts): entry for entry in entries if _shows_an_error(entry)}
    return sorted(distinct.values(), key=lambda entry: (not entry.is_error, -entry.number))


def _shows_an_error(entry: Entry) -> bool:
    if entry.is_error:
        return True
    return entry.role == "tool" and any(_is_error_output(text) for _, text in entry.parts)


def _is_error_output(text: str) -> bool:
    return any(cue in text for cue in _ERROR_CUES) and _ERROR_OUTPUT.search(text) is not None


def _gap_notice(entries: Sequence[Entry]) -> str:
    steps = f"step {entries[0].number} is"
    if len(entries) > 1:
        steps = f"steps {entries[0].number} to {entries[-1].number} are"
    errors = sum(entry.is_error for entry in entries)
    remark = f" ({count(errors, 'error')})" if errors else ""
    return f"[… {steps} not shown here{remark}, see {SUMMARY_FILE} …]\n"


def _tokens_of(texts: Iterable[str]) -> int:
    return sum(estimate_tokens(text) for text in texts)


def _tokens_per_character(entries: Sequence[Entry]) -> float:
    """Estimated from the start of up to twenty steps, evenly spaced."""
    stride = len(entries) // 20 + 1
    sample = "".join(entry.whole()[:1000] for entry in entries[::stride])
    return estimate_tokens(sample) / max(len(sample), 1)
