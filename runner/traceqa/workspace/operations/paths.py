"""Paths in the evaluated agent's environment. They are only ever compared, never opened."""

import posixpath
import re
from dataclasses import replace

from traceqa.workspace.operations.kinds import ApplyPatchFile, Copy, FileOperation

LONGEST_PATH = 1024
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


def resolved(folder: str, path: str) -> str:
    """The path as seen from the folder. It stays relative while the folder is."""
    if _DRIVE.match(path):
        path = "/" + path.replace("\\", "/")
    if path.startswith("~"):
        folder = ""
    joined = posixpath.normpath(posixpath.join(folder, path))
    if joined.startswith("//"):
        joined = joined[1:]
    return joined[-LONGEST_PATH:]


def in_folder(operation: FileOperation, folder: str) -> FileOperation:
    if isinstance(operation, Copy):
        operation = replace(operation, source=resolved(folder, operation.source))
    if isinstance(operation, ApplyPatchFile):
        operation = replace(operation, folder=resolved(folder, operation.folder))
    path = resolved(folder, operation.path)
    return operation if path == operation.path else replace(operation, path=path)


def may_be_same(first: str, second: str) -> bool:
    """Whether the paths are equal, or would be if the relative one started from the right folder."""
    if first.startswith("/") == second.startswith("/"):
        return first == second
    return first.endswith(f"/{second}") or second.endswith(f"/{first}")


def covers(pattern: str, path: str) -> bool:
    """Whether the path may be the pattern, lie in it, or match it. A `*` matches any text."""
    if pattern == ".":
        return True
    start, star, rest = pattern.partition("*")
    if not star:
        start = pattern.rstrip("/") + "/"
    end = rest.rpartition("*")[2]
    is_in_unknown_folder = path.startswith("/") and not pattern.startswith("/") and f"/{start}" in path
    is_within = path.startswith(start) or is_in_unknown_folder
    return may_be_same(pattern, path) or (is_within and (path.endswith(end) or f"{end}/" in path))
