"""Replacing a trace's secrets. One secret gets one placeholder, so that an analyst can follow it."""

import re
from collections.abc import Iterable
from itertools import islice

from traceqa.settings import Redaction
from traceqa.text import visible
from traceqa.trace import Trace
from traceqa.workspace import secrets
from traceqa.workspace.cleaning import rewritten, texts_in
from traceqa.workspace.secrets import Secret, Shape

_MOST_FOLLOWED = 200  # Looking for any number of known secrets at once would not take linear time.


def redacted(trace: Trace, settings: Redaction) -> tuple[Trace, int]:
    """The trace with no secrets and no hidden characters, and how many different secrets it had."""
    texts = texts_in(trace)
    if visible(whole := "\n".join(texts)) != whole:
        texts = texts_in(trace := rewritten(trace, lambda text, _: visible(text)))
    if not settings.enabled:
        return trace, 0
    wanted = (
        *secrets.SHAPES,
        *(Shape("custom", pattern) for pattern in settings.patterns),
        *[secrets.EMAILS] * settings.emails,
        *[secrets.PHONES] * settings.phones,
    )
    shapes = secrets.possible_in(whole, wanted)
    del whole
    found: dict[tuple[str, str], list[Secret]] = {}
    placeholders: dict[str, str] = {}
    for text, names in texts.items():
        for name in ["", *filter(secrets.is_secret_name, names)]:
            if spans := _apart(secrets.find(text, name, shapes)):
                found[text, name] = spans
                for start, end, kind in spans:
                    placeholders.setdefault(text[start:end], f"[REDACTED:{kind}:{len(placeholders) + 1}]")
    if not placeholders:
        return trace, 0
    # A secret that was recognised by its name may stand elsewhere without one.
    followed = sorted(islice(filter(secrets.is_random, placeholders), _MOST_FOLLOWED), key=len, reverse=True)
    elsewhere = re.compile("|".join(map(re.escape, followed)) or "(?!)")

    def replace(text: str, name: str) -> str:
        pieces, done = [], 0
        for start, end, _ in [*(found.get((text, name)) or found.get((text, ""), [])), (len(text), len(text), "")]:
            pieces += [
                elsewhere.sub(lambda m: placeholders[m[0]], text[done:start]),
                placeholders.get(text[start:end], ""),
            ]
            done = end
        return "".join(pieces)

    return rewritten(trace, replace), len(placeholders)


def _apart(spans: Iterable[Secret]) -> list[Secret]:
    """In order, and with those that overlap made one."""
    merged: list[Secret] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged
