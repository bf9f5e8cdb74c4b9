"""Copying some of the samples of an Inspect archive into a new one."""

import json
from collections.abc import Collection
from pathlib import Path

from traceqa.core.jsonutil import mapping, mappings
from traceqa.runs.filtering.shared_fields import inspect_header
from traceqa.sources.archives import zipfile
from traceqa.sources.readers.inspect_ai import HEADERS


def copy_samples(source: Path, target: Path, indexes: Collection[int]) -> None:
    """`indexes` are those of the samples among the archive's members."""
    with zipfile.ZipFile(source) as log, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as output:
        names = log.namelist()
        header = next(name for name in HEADERS if name in names)
        output.writestr(header, json.dumps(inspect_header(mapping(json.loads(log.read(header))), len(indexes))))
        samples = [member for index, member in enumerate(log.infolist()) if index in indexes]
        for member in samples:
            output.writestr(member.filename, log.read(member), member.compress_type)
        if "summaries.json" in names:  # Inspect's viewer lists the samples from it.
            summaries = {
                f"samples/{summary.get('id')}_epoch_{summary.get('epoch')}.json": summary
                for summary in mappings(json.loads(log.read("summaries.json")))
            }
            kept = [summaries[member.filename] for member in samples if member.filename in summaries]
            output.writestr("summaries.json", json.dumps(kept))
