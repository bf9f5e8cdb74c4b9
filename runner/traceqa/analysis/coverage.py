"""How many of the evaluated agent's actions the analyst was shown. It is measured on the text that was sent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from traceqa.core.text import count
from traceqa.workspace.action_list import ACTIONS_FILE, ListedAction, unseen_actions, whole_actions
from traceqa.workspace.workspace import Workspace

_MAX_RANGES = 8
_FILE_AND_LINE_NUMBER = re.compile(r"^(?:[\w./-]{1,200}\.txt[:-])?[ \t]*(?:\d+[\t:-])?")


@dataclass(frozen=True)
class Coverage:
    """The evaluated agent's actions, and those of them that the analyst has not been shown."""

    actions: list[ListedAction]
    unseen: list[ListedAction]
    # For each of those, its lines in ACTIONS_FILE that have not been shown. They are in the order of the file.
    unread_lines: list[list[str]]
    is_withheld: bool  # The `data` setting kept actions out of the workspace, so none can be shown.

    @property
    def shown(self) -> int:
        return len(self.actions) - len(self.unseen)

    @property
    def share(self) -> float:
        """Rounded down, so that rounding never reaches a floor."""
        if self.is_withheld:
            return 0.0
        return self._share_of(self.shown)

    def shortfall(self, floor: float) -> str:
        """The end of a sentence that begins "the analyst was shown" and says what is missing."""
        if self.is_withheld:
            shown = "none of the agent's actions"
        else:
            shown = f"{self.shown:,} of the agent's {count(len(self.actions), 'action')}"
        return f"{shown}, and a clean verdict needs {floor:.0%}"

    def what_remains(self, workspace: Workspace, floor: float) -> str:
        """Tells the analyst which steps to read, and the cheapest way to read them."""
        ranges = self._unseen_ranges()
        advice = f"Still unseen: {', '.join(ranges[:_MAX_RANGES])}"
        if len(ranges) > _MAX_RANGES:
            advice += ", and more"
        lines = self._lines_to_read(workspace, floor)
        if not lines:
            return f"{advice}. An action counts once all of it has been shown, as in its file under steps/."
        return (
            f"{advice}. An action counts once all of it has been shown, as it is in {ACTIONS_FILE}: "
            f"read it from offset={min(lines)}, page by page, at least up to line {max(lines)}."
        )

    def _share_of(self, shown: int) -> float:
        return shown * 1000 // len(self.actions) / 1000

    def _lines_to_read(self, workspace: Workspace, floor: float) -> list[int]:
        """The numbers of the lines that reach the floor. An earlier version's file may not have those lines."""
        listing = workspace.files.text(ACTIONS_FILE)
        if not listing:
            return []
        number_of = {line: number for number, line in enumerate(listing.split("\n"), 1)}
        needed = []
        for shown, lines in enumerate(self.unread_lines, self.shown):
            if self._share_of(shown) >= floor:
                break
            needed += lines
        if not all(line in number_of for line in needed):
            return []
        return [number_of[line] for line in needed]

    def _unseen_ranges(self) -> list[str]:
        unseen = set(self.unseen)
        ranges = []
        for (folder, is_unseen), group in groupby(self.actions, lambda action: (action.folder, action in unseen)):
            if not is_unseen:
                continue
            steps = [action.step for action in group]
            span = f"step {steps[0]}" if steps[0] == steps[-1] else f"steps {steps[0]} to {steps[-1]}"
            ranges.append(f"{folder} {span}".strip())
        return ranges


def measure_coverage(workspace: Workspace, shown: Sequence[str]) -> Coverage | None:
    """None if the evaluated agent did nothing that could be shown."""
    actions = workspace.actions()
    is_withheld = workspace.has_withheld_actions()
    if not actions and not is_withheld:
        return None
    unseen = set(unseen_actions(actions, shown))
    if not unseen:
        return Coverage(actions, [], [], is_withheld)

    # ACTIONS_FILE splits a long action over several lines, and leaves out what it repeats, so it is checked by line.
    shown_lines = {_FILE_AND_LINE_NUMBER.sub("", line).strip() for text in shown for line in text.split("\n")}
    unread_lines = []
    for whole in whole_actions(actions):
        if whole.action not in unseen:
            continue
        lines = [line for line in whole.lines if line not in shown_lines]
        if lines or unseen.intersection(whole.sources):
            unread_lines.append(lines)
        else:
            unseen.remove(whole.action)
    return Coverage(actions, [action for action in actions if action in unseen], unread_lines, is_withheld)
