"""Deciding what becomes of a file that no reader takes whole. It is passed over only if it plainly holds no turn."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from traceqa.core.errors import UnreadableError
from traceqa.sources import archives
from traceqa.sources.file import File, is_packed
from traceqa.sources.turns import text_may_hold_a_turn

TRACE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".traj", ".eval"}
_CHUNK_BYTES = 4 << 20
_OVERLAP_BYTES = 4096

_PACKED = re.compile(
    rb"\x1f[\x8b\x9d]|PK(?:\x03\x04|\x05\x06)|\x28\xb5\x2f\xfd|BZh[1-9]1AY|\xfd7zXZ|7z\xbc\xaf|Rar!|\x04\x22\x4d\x18"
    rb"|\x78[\x01\x9c\xda]|\x5d\0\0|\xff\x06\0\0sNaPpY|.{257}ustar",
    re.S,
)
_PACKED_SUFFIXES = {".gz", ".zst", ".bz2", ".xz", ".zip", ".tar", ".tgz", ".br", ".lz4", ".lzma", ".7z"}
_TABLE = re.compile(rb"PAR1|ARROW1|\xff\xff\xff\xff|Obj\x01|ORC|\xd0\xcf\x11\xe0")
_TABLE_SUFFIXES = {".parquet", ".arrow", ".feather", ".avro", ".orc", ".xlsx", ".xls", ".ods"}
_MEDIA = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|%PDF|OggS|ID3|fLaC|.{4}ftyp|\x1a\x45\xdf\xa3|wOF[F2]"
    rb"|\x7fELF|\0asm|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe|\x93NUMPY|GGUF|\0\0\0\x01Bud1|\0\x05\x16\x07",
    re.S,
)
# Binary files that are programs or weights. Several of them are zip files inside.
_PROGRAM_SUFFIXES = {".pyc", ".whl", ".jar", ".egg", ".pt", ".pth", ".ckpt", ".safetensors", ".npz", ".onnx"}
_CODE_SUFFIXES = {
    *(".py", ".pyi", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".go", ".rs", ".java", ".kt", ".scala", ".swift"),
    *(".c", ".h", ".cc", ".cpp", ".hpp", ".cs", ".rb", ".php", ".sh", ".bash", ".ps1", ".r", ".jl", ".lua", ".sql"),
    *(".css", ".vue", ".jinja", ".jinja2", ".j2", ".ipynb"),
}
_DOCUMENTATION = re.compile(r"(readme|changelog|contributing|licen[cs]e|notice)\b", re.I)

_JSON_AT_A_LINE_START = re.compile(r"""^\ufeff?[ \t]*(?:\[\s*)*\{\s*\"""", re.M)
_UNINDENTED_JSON = re.compile(r'^\[*\{"', re.M)
_QUOTED_BLOCK = re.compile(r"""^(?:```|~~~)|(?:\"\"\"|'''|`|<<-?['"]?\w+['"]?)\\?\r?$""", re.M)
_BINARY_SIGNS = re.compile(r"assistant|tool_calls|tool_use|function_call|gen_ai\.|llm\.output_messages|ATIF-v")
_CONVERSATION_COLUMNS = {"messages", "conversation", "conversations", "trajectory", "transcript", "tool_calls"}
_REPLY_COLUMNS = {"completion", "response", "reply", "output", "generation", "content"}
_PROMPT_COLUMNS = {"prompt", "input", "question", "instruction", "role"}


def is_named_as_a_trace(path: Path) -> bool:
    return path.suffix.lower() in TRACE_SUFFIXES and not path.name.startswith("._")


def is_named_as_csv(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def is_code_or_documentation(path: Path) -> bool:
    """These quote conversations as examples, so their text is no sign of a trace."""
    return path.suffix.lower() in _CODE_SUFFIXES or _DOCUMENTATION.match(path.name) is not None


def is_packed_data(path: Path) -> bool:
    """Whether it is an archive to look into. Programs, weights and spreadsheets are often zip files too."""
    return path.suffix.lower() not in _PROGRAM_SUFFIXES | _TABLE_SUFFIXES and archives.is_archive(path)


def holds_json(source: File, is_expected: bool) -> bool:
    """Whether the file's records are worth reading. Raises if it may hold a conversation that cannot be read."""
    path = source.path
    with path.open("rb") as file:
        start = file.read(8192)
    if start.startswith(b"version https://git-lfs"):
        if path.suffix.lower() in _PROGRAM_SUFFIXES | {".png", ".jpg", ".jpeg", ".mp4"}:
            return False
        raise UnreadableError("it is a Git LFS pointer, so run `git lfs pull`")
    if _is_binary(start):
        _check_binary(path, start, is_expected)
        return False
    if is_expected and not source.start and len(start) < 4096:
        raise UnreadableError("it is empty")
    if path.suffix.lower() in _PACKED_SUFFIXES | _TABLE_SUFFIXES and not _starts_as_json(source):
        _check_binary(path, start, is_expected)
    if _starts_as_json(source):
        return True
    if is_named_as_csv(path) and (is_expected or _has_conversation_columns(path)):
        raise UnreadableError("it is a table, so save it as JSON Lines or Parquet with a trace in each row")
    if is_expected:
        return True
    if is_code_or_documentation(path):
        text = next(_chunks(path), "")
        return _UNINDENTED_JSON.search(text) is not None and not _QUOTED_BLOCK.search(text)
    return any(_JSON_AT_A_LINE_START.search(text) or text_may_hold_a_turn(text) for text in _chunks(path))


def text_file_may_hold_a_turn(path: Path) -> bool:
    return any(map(text_may_hold_a_turn, _chunks(path)))


def _starts_as_json(source: File) -> bool:
    return _JSON_AT_A_LINE_START.match(source.start.decode(errors="replace")) is not None


def _is_binary(start: bytes) -> bool:
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b'{"', b"[{")):
        return False  # A crash can leave NULs in the middle of JSON Lines.
    head = start[:64].decode(errors="replace")[:-3]
    return b"\0" in start or "\ufffd" in head or _PACKED.match(start) is not None or start.startswith(b"%PDF")


def _check_binary(path: Path, start: bytes, is_expected: bool) -> None:
    suffix = path.suffix.lower()
    is_plain = _MEDIA.match(start) or (suffix in _PROGRAM_SUFFIXES and not start.startswith(b"\x1f\x8b"))
    if is_plain and not is_expected:
        return
    if _TABLE.match(start) or suffix in _TABLE_SUFFIXES:
        raise UnreadableError("it is a table, so save it as JSON Lines or Parquet with a trace in each row")
    if _PACKED.match(start) or suffix in _PACKED_SUFFIXES:
        raise UnreadableError("it is not packed as zip, tar, gzip, zstd, bzip2 or xz, so unpack it first")
    # Dropping NULs lets the same search see through UTF-16.
    texts = (text.replace("\0", "") for text in _chunks(path))
    is_suspect = is_expected or is_packed(start)
    if is_suspect or any(_BINARY_SIGNS.search(text) or text_may_hold_a_turn(text) for text in texts):
        raise UnreadableError("it is not UTF-8 text, so save it as JSON in UTF-8")


def _has_conversation_columns(path: Path) -> bool:
    """A table of metrics may count tool calls, so a column's name is not enough: some cell must hold a sentence."""
    lines = next(_chunks(path), "").splitlines()
    for number, line in enumerate(lines[:5]):
        columns = {name.strip('\ufeff" ').lower() for name in re.split(r"[,;\t|]", line)}
        is_a_dialogue = columns & _PROMPT_COLUMNS and columns & _REPLY_COLUMNS
        if is_a_dialogue or columns & _CONVERSATION_COLUMNS:
            return any(re.search(r"\w \S+ \S", row) for row in lines[number + 1 :])
    return False


def _chunks(path: Path) -> Iterator[str]:
    """They overlap, so that no sign is split between two."""
    tail = b""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield (tail + chunk).decode(errors="replace")
            tail = chunk[-_OVERLAP_BYTES:]
