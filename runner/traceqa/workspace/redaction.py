"""Replacing a trace's secrets. One secret gets one placeholder, so that the analyst can follow it."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from traceqa.core.provenance import short_name
from traceqa.core.settings import Redaction
from traceqa.core.text import visible
from traceqa.core.trace import Trace
from traceqa.workspace import secrets
from traceqa.workspace.cleaning import is_command, rewritten, texts_in
from traceqa.workspace.escapes import Decoding, decodings_of
from traceqa.workspace.secret_values import is_distinctive
from traceqa.workspace.secrets import Secret, SecretPattern

_MOST_FOLLOWED = 200  # Looking for any number of known secrets at once would not take linear time.


class _FoundSecret(NamedTuple):
    """A secret's place in the original text, and its value without escapes."""

    start: int
    end: int
    kind: str
    value: str


class _AsWritten(Decoding):
    """The text with its escapes. Only users' own patterns are searched in it."""


class _Placeholders:
    """Numbers the secrets of one trace in the order in which they are met."""

    def __init__(self) -> None:
        self._by_value: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._by_value)

    def assign(self, secret: _FoundSecret) -> str:
        """The secret's placeholder, which is a new one unless its value was met before."""
        return self._by_value.setdefault(secret.value, f"[REDACTED:{secret.kind}:{len(self) + 1}]")


def redacted(trace: Trace, settings: Redaction) -> tuple[Trace, int]:
    """The trace with no secrets and no hidden characters, and how many different secrets it had."""
    texts = texts_in(trace)
    if _has_hidden_characters(texts):
        trace = rewritten(trace, lambda text, _: visible(text))
        texts = texts_in(trace)
    if not settings.enabled:
        return trace, 0

    decodings = {text: _decodings(text, settings) for text in texts}
    found = _find_all(texts, decodings, settings)
    if not found:
        return trace, 0

    placeholders = _Placeholders()
    for occurrences in found.values():
        for secret in _merged(occurrences):
            placeholders.assign(secret)
    secret_count = len(placeholders)

    # A secret that was recognised by its name may stand elsewhere without one.
    kinds = {secret.value: secret.kind for occurrences in found.values() for secret in occurrences}
    known_values = _patterns_for_values(kinds)

    def rewrite(text: str, name: str) -> str:
        occurrences = list(found.get((text, name), []))
        for secret in _in_decodings(decodings.get(text, []), known_values):
            occurrences.append(secret._replace(kind=kinds[secret.value]))
        return _replaced(text, _merged(occurrences), placeholders.assign)

    return rewritten(trace, rewrite), secret_count


def redact_text(text: str, settings: Redaction) -> str:
    """An id, a path or a message without its secrets.

    Each placeholder holds a hash of its secret, so an id is the same in every run, and different ids stay apart.
    """
    if not settings.enabled:
        return text
    return _with_hashed_placeholders(text, _decodings(text, settings), _patterns(settings))


def redact_texts(texts: Sequence[str], settings: Redaction) -> list[str]:
    """The same as `redact_text` for each, but the patterns that none of them can match are ruled out only once."""
    if not settings.enabled:
        return list(texts)
    decodings = {text: _decodings(text, settings) for text in texts}
    patterns = _possible_patterns(decodings, settings)
    return [_with_hashed_placeholders(text, decodings[text], patterns) for text in texts]


def _with_hashed_placeholders(text: str, decodings: Sequence[Decoding], patterns: Sequence[SecretPattern]) -> str:
    def placeholder(secret: _FoundSecret) -> str:
        return f"[REDACTED:{secret.kind}:{_hash(text[secret.start : secret.end])}]"

    return _replaced(text, _merged(_in_decodings(decodings, patterns)), placeholder)


def with_secrets_of(trace: Trace, settings: Redaction) -> Redaction:
    """Settings that also find the trace's secrets in other texts, where they may stand without their names."""
    if not settings.enabled:
        return settings
    texts = texts_in(trace)
    found = _find_all(texts, {text: _decodings(text, settings) for text in texts}, settings)
    values = dict.fromkeys(secret.value for occurrences in found.values() for secret in occurrences)
    known = [pattern.regex for pattern in _patterns_for_values(values)]
    return settings.model_copy(update={"patterns": (*settings.patterns, *known)})


def with_redacted_ids(trace: Trace, settings: Redaction) -> Trace:
    """The trace as it may be recorded. One that was not read has no workspace, so its error is redacted here."""
    trace = with_redacted_provenance(trace, settings)
    trace.id = redact_text(trace.id, settings)
    if trace.task_id:
        trace.task_id = redact_text(trace.task_id, settings)
    if trace.error and not trace.was_read:
        trace.error = redact_text(trace.error, settings)
    return trace


def with_redacted_provenance(trace: Trace, settings: Redaction) -> Trace:
    """A copy whose source and evaluated model may be shown and recorded."""
    trace = replace(trace)
    if trace.source:
        trace.source = redact_text(visible(trace.source), settings)
    if trace.evaluated_model:
        trace.evaluated_model = short_name(redact_text(visible(trace.evaluated_model), settings))
    return trace


def _has_hidden_characters(texts: Iterable[str]) -> bool:
    whole = "\n".join(texts)
    return visible(whole) != whole


def _find_all(
    texts: Mapping[str, Iterable[str]], decodings: Mapping[str, Sequence[Decoding]], settings: Redaction
) -> dict[tuple[str, str], list[_FoundSecret]]:
    """The secrets in each text that has any, by the text and the name that it stands under."""
    patterns = _possible_patterns(decodings, settings)
    found = {}
    for text, names in texts.items():
        in_text = list(_in_decodings(decodings[text], patterns))
        for name in names:
            occurrences = [*in_text, *_under_name(name, text, patterns)] if name else in_text
            if occurrences:
                found[text, name] = occurrences
    return found


def _possible_patterns(decodings: Mapping[str, Sequence[Decoding]], settings: Redaction) -> list[SecretPattern]:
    whole = "\n".join(decoding.text for of_text in decodings.values() for decoding in of_text)
    return secrets.possible_in(whole, _patterns(settings))


def _patterns_for_values(values: Iterable[str]) -> list[SecretPattern]:
    """A pattern for the secrets that could be nothing else wherever they stand, if there are any."""
    distinctive = list(islice(filter(is_distinctive, values), _MOST_FOLLOWED))
    if not distinctive:
        return []
    distinctive.sort(key=len, reverse=True)  # One secret may be the start of another.
    return [SecretPattern("custom", re.compile("|".join(re.escape(value) for value in distinctive)))]


@lru_cache(1024)
def _hash(secret: str) -> str:
    """A slow hash, so that guessing a password from its placeholder is costly."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(errors="backslashreplace"), b"traceqa", 10_000).hex()[:16]


def _patterns(settings: Redaction) -> list[SecretPattern]:
    patterns = [*secrets.PATTERNS, *(SecretPattern("custom", regex) for regex in settings.patterns)]
    if settings.emails:
        patterns.append(secrets.EMAILS)
    if settings.phones:
        patterns.append(secrets.PHONES)
    return patterns


def _decodings(text: str, settings: Redaction) -> list[Decoding]:
    decodings = decodings_of(text)
    if settings.patterns and decodings[0].text != text:  # A user's pattern may spell out an escape.
        decodings.append(_AsWritten(text))
    return decodings


def _in_decodings(decodings: Sequence[Decoding], patterns: Sequence[SecretPattern]) -> Iterator[_FoundSecret]:
    if not patterns:
        return
    for decoding in decodings:
        wanted = patterns
        if isinstance(decoding, _AsWritten):
            wanted = [pattern for pattern in patterns if pattern.kind == "custom"]
        for secret in secrets.find(decoding.text, wanted):
            yield _located(secret, decoding)


def _under_name(name: str, text: str, patterns: Sequence[SecretPattern]) -> Iterator[_FoundSecret]:
    """The secrets that only a field's name, or the arguments before this one, give away."""
    if is_command(name):
        for start, end, kind in secrets.find(name + text, patterns):
            if start >= len(name):
                yield _located(Secret(start - len(name), end - len(name), kind), Decoding(text))
    else:
        for secret in secrets.find_under(name, text):
            yield _located(secret, Decoding(text))


def _located(secret: Secret, decoding: Decoding) -> _FoundSecret:
    start, end = decoding.origin(secret.start, secret.end)
    return _FoundSecret(start, end, secret.kind, value=decoding.text[secret.start : secret.end])


def _merged(spans: Iterable[_FoundSecret]) -> list[_FoundSecret]:
    """In order, and with those that overlap made one."""
    merged: list[_FoundSecret] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


def _replaced(text: str, spans: Iterable[_FoundSecret], placeholder: Callable[[_FoundSecret], str]) -> str:
    pieces = []
    position = 0
    for span in spans:
        pieces += [text[position : span.start], placeholder(span)]
        position = span.end
    return "".join([*pieces, text[position:]])
