"""Ground truth, as a user wrote it down."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from traceqa.core.csv_tables import column_name
from traceqa.core.errors import SetupError
from traceqa.core.jsonutil import label, number
from traceqa.core.text import one_line
from traceqa.insights.tables import read_table

# A spreadsheet saves TRUE and FALSE in its own language.
_TRUTHS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "flagged", "wahr", "vrai", "verdadero", "vero", "waar"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "clean", "falsch", "faux", "falso", "onwaar"], False),
}


@dataclass(frozen=True)
class Label:
    """The right answer for one trace or task."""

    id: str
    agent: str | None  # None if it is for every agent.
    target: str
    place: str  # Its file and line, for messages.

    @property
    def truth(self) -> bool:
        if self.target not in _TRUTHS:
            advice = "Write true or false, or compare it with a verdict's field by --field."
            raise SetupError(f"{self.place} has the target {one_line(self.target, 60)!r}. {advice}")
        return _TRUTHS[self.target]


def comparable(value: Any) -> str:
    """One spelling for `Agent error` and `agent_error`, and for `3`, `3.0` and `3,00`."""
    text = str(value).strip()
    with_decimal_point = re.sub(r"^(\d+),(\d\d?)$", r"\1.\2", text)
    amount = number(with_decimal_point)
    return column_name(text) if amount is None else f"{amount:.15g}"


def read_labels(path: Path, column: str = "target") -> list[Label]:
    """A row with no target is not labelled yet."""
    labels: dict[tuple[str, str | None], Label] = {}
    column = column_name(column)
    for line, row in read_table(path, ["id", column]):
        if row[column] in (None, ""):
            continue
        place = f"Line {line} of {path}"
        name = label(row["id"])
        if not name:
            raise SetupError(f"{place} has a target but no id.")
        agent = label(row.get("agent"))
        if agent:
            agent = column_name(agent)
        new = Label(id=name, agent=agent, target=comparable(row[column]), place=place)
        old = labels.setdefault((name, agent), new)
        if _TRUTHS.get(old.target, old.target) != _TRUTHS.get(new.target, new.target):
            raise SetupError(f"{place} labels {one_line(name)} again, differently. Keep one of the two.")
    if not labels:
        raise SetupError(f"{path} holds no labels.")
    return list(labels.values())
