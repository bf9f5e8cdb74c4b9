"""A Parquet file as records, a few rows at a time. They then go to the readers as lines of JSON do."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from traceqa.core.errors import SetupError, UnreadableError
from traceqa.core.text import one_line
from traceqa.sources.file import is_packed
from traceqa.sources.records import Record

_MAGIC = b"PAR1"
_ROWS_AT_ONCE = 16
_ROWS_TO_COPY_AT_ONCE = 1024
_BUFFER_BYTES = 1 << 20  # Without a buffer, pyarrow loads a row group's whole column, which may be the whole file.


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(8192)
    return start.startswith(_MAGIC) and b"\0" in start


def read_rows(path: Path) -> Iterator[Record]:
    for number, row in enumerate(_rows(path), 1):
        yield Record(
            f"row {number}", {column: _as_json(value) for column, value in row.items()}, number, (number - 1, number)
        )


def copy_rows(source: Path, target: Path, indexes: Collection[int]) -> None:
    """Write these rows with the same schema and compression."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise SetupError(f"{source} is Parquet, so run `pip install 'traceqa[parquet]'`.") from None
    with source.open("rb") as file, target.open("wb") as output, pyarrow.parquet.ParquetFile(file) as table:
        codec = table.metadata.row_group(0).column(0).compression
        compression = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec, codec)
        with pyarrow.parquet.ParquetWriter(output, table.schema_arrow, compression=compression) as writer:
            first = 0
            for batch in table.iter_batches(_ROWS_TO_COPY_AT_ONCE):
                wanted = [index in indexes for index in range(first, first + batch.num_rows)]
                first += batch.num_rows
                if any(wanted):
                    writer.write_batch(_without_unused_values(batch.filter(wanted)))


def _without_unused_values(batch: Any) -> Any:
    """A categorical column would still list the values of the other rows, so it is built anew."""
    import pyarrow

    for index, field in enumerate(batch.schema):
        if "dictionary<" in str(field.type):  # It may be nested in a list or a struct.
            batch = batch.set_column(index, field, pyarrow.array(batch.column(index).to_pylist(), field.type))
    return batch


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UnreadableError("it is Parquet, so run `pip install 'traceqa[parquet]'`") from None
    try:
        with (
            path.open("rb") as file,
            pyarrow.parquet.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            ) as table,
        ):
            for group in range(table.num_row_groups):
                for batch in table.iter_batches(_ROWS_AT_ONCE, row_groups=[group], use_threads=False):
                    yield from _with_times_as_text(batch).to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, OverflowError) as error:
        raise UnreadableError(f"it is a damaged Parquet file ({one_line(str(error), 200)})") from error


def _with_times_as_text(batch: Any) -> Any:
    """pandas writes times in nanoseconds, which Python's own types cannot hold."""
    import pyarrow

    for index, field in enumerate(batch.schema):
        if pyarrow.types.is_temporal(field.type):
            batch = batch.set_column(index, field.name, batch.column(index).cast(pyarrow.string()))
    return batch


def _as_json(value: Any) -> Any:
    """A struct has every key that any row uses, so the null ones are dropped."""
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        if is_packed(value[:512]):
            raise UnreadableError("one of its columns holds compressed data, so save that column as text")
        return value.decode(errors="replace")
    if value is None or isinstance(value, str | int | float):
        return value
    return str(value)
