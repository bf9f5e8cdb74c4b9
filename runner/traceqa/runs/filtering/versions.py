"""Telling whether a source's files still hold what a run read."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from traceqa.core.location import FileVersion, Location
from traceqa.core.settings import Redaction
from traceqa.workspace.redaction import redact_text

_CHUNK_BYTES = 1 << 20


def location_to_record(location: Location | None, redaction: Redaction) -> Location | None:
    """The location with the digests of its files. None if it holds a secret, which the store must not keep."""
    if location is None:
        return None
    texts = "\n".join(location.texts)
    if redact_text(texts, redaction) != texts:
        return None
    files = {name: _with_digest(Path(location.root, name), version) for name, version in location.files.items()}
    return replace(location, files=files)


@lru_cache(1024)
def _with_digest(path: Path, version: FileVersion) -> FileVersion:
    """The cache lets a file of many traces be hashed once."""
    try:
        (digest,) = _digests_of_starts(path, [version.size])
    except OSError:
        return version
    return version._replace(digest=digest) if FileVersion.of(path) == version else version


def changed_files(locations: Iterable[Location]) -> list[str]:
    """The files that are gone or differ. One that was only touched, or copied back, has not changed."""
    versions: dict[str, set[FileVersion]] = defaultdict(set)
    for location in locations:
        for name, version in location.files.items():
            versions[location.path_of(name)].add(version)
    return [path for path, recorded in versions.items() if not _is_unchanged(path, recorded)]


def _is_unchanged(path: str, recorded: set[FileVersion]) -> bool:
    """A watch may have read a file at several lengths. Each of those must still be how the file starts."""
    current = FileVersion.of(path)
    if current.size != max(version.size for version in recorded):
        return False
    outdated = sorted((version for version in recorded if version.stamp != current.stamp), key=lambda old: old.size)
    if not outdated:
        return True
    try:
        digests = list(_digests_of_starts(Path(path), [version.size for version in outdated]))
    except OSError:
        return False
    return digests == [version.digest for version in outdated]


def _digests_of_starts(path: Path, sizes: list[int]) -> Iterator[str]:
    """The digest of the file's first bytes, for each of these rising sizes."""
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for size in sizes:
            while chunk := file.read(min(_CHUNK_BYTES, max(size - file.tell(), 0))):
                hashed.update(chunk)
            yield hashed.hexdigest()[:32]
