"""Finding the table in a CSV file, which may have another delimiter and a title above its header."""

import csv
import re
from collections.abc import Callable, Iterator
from typing import TextIO

_DELIMITERS = ",;\t|"
_MAX_LINES_BEFORE_HEADER = 50
_MAX_CELL_CHARACTERS = 1 << 30


def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def csv_rows(
    file: TextIO, is_header: Callable[[list[str]], bool], *, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The header and each row below it, with their line numbers. The delimiter is the first that gives a header."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    for delimiter in _DELIMITERS:
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            if is_header(cells):
                yield reader.line_num, cells
                # Only now can it be strict, since a wrong delimiter makes any quote look misplaced.
                below = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
                for cells_below in below:
                    yield reader.line_num + below.line_num, cells_below
                return
            if reader.line_num > _MAX_LINES_BEFORE_HEADER:
                break
