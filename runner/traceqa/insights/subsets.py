"""Some of a run's results, which stay in the store if the run's results are there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from traceqa.core.records import Analysis


def subset(analyses: Sequence[Analysis], positions: Sequence[int]) -> Sequence[Analysis]:
    """Python's callers get a plain list, since their results are in memory anyway."""
    if isinstance(analyses, list):
        return [analyses[position] for position in positions]
    return _Subset(analyses, positions)


@dataclass(frozen=True)
class _Subset(Sequence[Analysis]):
    """The results at some positions. Each is read when it is asked for."""

    analyses: Sequence[Analysis]
    positions: Sequence[int]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self.analyses[position] for position in self.positions[index]]
        return self.analyses[self.positions[index]]
