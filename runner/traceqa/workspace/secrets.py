"""What a secret looks like. Every pattern is bounded or possessive, so a search takes linear time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple


class Shape(NamedTuple):
    kind: str
    pattern: re.Pattern[str]  # The secret is its last group that matched, or else all of it.
    cues: tuple[str, ...] = ("",)  # A text with none of these, in lower case, is not searched.


class Secret(NamedTuple):
    start: int
    end: int
    kind: str


_EDGE = r"(?:(?<![\w-])|(?<=\\[nrt]))"  # Inside JSON text, a line starts after the letter n.
_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "whsec_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
    *("glpat-", "xoxb-", "xoxp-", "xoxa-", "xoxs-", "xapp-", "hf_", "npm_", "pypi-AgE", "dckr_pat_", "AIza", "ya29."),
    *("gsk_", "xai-", "r8_", "pplx-", "lsv2_", "tvly-", "shpat_", "dop_v1_", "GOCSPX-", "hvs."),
)
_NAME = (
    r"api[_-]?key|(?:secret|access|private|account|signing|encryption|master|subscription)[_-]?key(?:_base)?"
    r"|secret|token|passw(?:or)?d|passphrase|[_-]pass|[_-]pwd|credentials?"
)
_NAME_CUES = ("key", "secret", "token", "passw", "passph", "_pass", "-pass", "pwd", "credential")
_NAMED = re.compile(
    rf"""(?P<name>{_NAME})(?:\\?["'])?\]?(?P<sign>[ \t]{{0,20}}(?::\s?str\s?=|=>|:=|[:=]|>)[ \t]{{0,20}})"""
    r"""(?:\\?(?P<mark>["'])(?P<quoted>(?:(?!\\?(?P=mark)).){4,2000}+)|(?P<bare>[^\s"'\\,;&<>(){}\[\]]{4,2000}+)(?![(\[]))""",
    re.I,
)
_SECRET_NAME = re.compile(rf"(?:{_NAME}|^authorization|^(?:set-)?cookie)$", re.I)
_STAND_IN = re.compile(
    r"^[$%{<\[*]|\$\{|\{\{|\.\.\.|^(?:none|null|true|false|string|undefined|required|password|secret|token)$|^your|x{5}",
    re.I,
)
_CODE_OR_PATH = re.compile(
    r"[A-Za-z_]\w{0,15}(?:\.[A-Za-z_][a-zA-Z_]{0,30}\d?)+|[a-z]+(?:_[a-z]+)+\d?|[A-Z]+(?:_[A-Z]+)+|[~.]*/[a-z0-9_./-]*"
)

SHAPES = (
    Shape(
        "private_key",
        re.compile(
            r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:(?:(?!-----).){0,120}?[A-Za-z0-9+/]{30,}+=*)++"
            r"(?:(?:(?!-----).){0,120}-----END [A-Z0-9 ]{0,40}-----)?",
            re.S,
        ),
        ("private key",),
    ),
    Shape(
        "api_key",
        re.compile(rf"{_EDGE}(?:{'|'.join(map(re.escape, _PREFIXES))})(?=[\w-]{{0,60}}[A-Z\d])[\w-]{{20,}}+", re.A),
        tuple({prefix[:3].lower() if prefix.startswith(("sk_", "xox")) else prefix.lower() for prefix in _PREFIXES}),
    ),
    Shape("api_key", re.compile(rf"{_EDGE}A[KS]IA[A-Z0-9]{{16}}\b"), ("akia", "asia")),
    Shape("api_key", re.compile(r"SG\.[\w-]{20,30}\.[\w-]{40,50}"), ("sg.",)),
    Shape("jwt", re.compile(rf"{_EDGE}eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*+", re.A), ("eyj",)),
    Shape("password", re.compile(r"""://[^\s:/@"']{0,200}+:([^\s/"']{1,200})@[\w\[]"""), ("://",)),
    Shape(
        "password",
        re.compile(r"""\bcurl\s[^\n]{0,300}?\s(?:-u|--user)\s?["']?[\w.@-]{1,80}:([^\s"'\\]{4,200})"""),
        ("curl",),
    ),
    Shape(
        "password",
        re.compile(r"""\s--(?:password|token|api-key|secret)\s["']?(?=\S{0,200}\d)([^\s"'\\-][^\s"'\\]{5,2000})"""),
        ("--password", "--token", "--api-key", "--secret"),
    ),
    Shape(
        "authorization",
        re.compile(
            r"""authorization(?:\\?["'])?\]?\s?[:=]\s?(?:\\?["'])?(?:(?:basic|bearer|token|bot|apikey)\s([\w+/=.~-]{8,}+)"""
            r"""|(?=[\w+/=.~-]{0,60}\d)([\w+/=.~-]{16,}+))|bearer\s(?=[\w+/=.~-]{0,60}\d)([\w+/=.~-]{16,}+)""",
            re.I | re.A,
        ),
        ("authorization", "bearer "),
    ),
    Shape(
        "cookie",
        re.compile(r"""\b[Cc]ookie: ([\w.-]{1,80}=[^\s"'\\;]{8,}+(?:; [\w.-]{1,80}=[^\s"'\\;]++)*+)"""),
        ("cookie: ",),
    ),
    Shape(
        "signature",
        re.compile(
            r"(?:[?&;]|\\u0026)(?:x-(?:amz|goog)-(?:signature|credential|security-token)|signature|sig|key)="
            r"([\w%+/=.~-]{12,}+)|hooks\.slack\.com/services/([\w/]{20,}+)",
            re.I | re.A,
        ),
        ("x-amz-", "x-goog-", "signature=", "sig=", "?key=", "&key=", "hooks.slack"),
    ),
    Shape("named", _NAMED, _NAME_CUES),
)
EMAILS = Shape("email", re.compile(r"(?<![\w.+-])[\w.+-]{1,64}+@(?:[\w-]{1,63}+\.){1,8}[A-Za-z]{2,24}\b"), ("@",))
PHONES = Shape(
    "phone",
    re.compile(r"(?<![\w.+-])(?:\+\d(?:[ ().-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4})(?![\w-])"),
)


def possible_in(text: str, shapes: Iterable[Shape]) -> list[Shape]:
    """Each with only the cues that the text has. Most traces have hardly any, and then few patterns run at all."""
    lowered = text.lower()
    narrowed = (shape._replace(cues=tuple(filter(lowered.__contains__, shape.cues))) for shape in shapes)
    return [shape for shape in narrowed if shape.cues]


def find(text: str, name: str, shapes: Sequence[Shape]) -> Iterator[Secret]:
    """`name` is the key that the text stands under, if any."""
    if name and (named := _SECRET_NAME.search(name[-30:])) and "\n" not in text and _is_secret(named[0], text, True):
        yield Secret(0, len(text), _kind(named[0]))
    for kind, pattern, _ in possible_in(text, shapes) if shapes else ():
        for match in pattern.finditer(text):
            start, end = match.span(0 if kind == "custom" else match.lastindex or 0)
            if kind == "named":
                # As in `DB_PASSWORD=swordfish`. Elsewhere a bare word is far more often a variable.
                is_literal = bool(match["quoted"]) or (match["name"].isupper() and match["sign"] in ("=", ": "))
                if _is_secret(match["name"], text[start:end], is_literal):
                    yield Secret(start, end, _kind(match["name"]))
            elif end > start and (kind == "custom" or text[start] not in "${<*"):
                yield Secret(start, end, kind)


@lru_cache(1024)
def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name[-30:]) is not None


def _kind(name: str) -> str:
    name = name.lower()
    return "password" if "pass" in name or "pwd" in name else "api_key" if "key" in name else name


def _is_secret(name: str, value: str, is_literal: bool) -> bool:
    if len(value) < 4 or _STAND_IN.search(value[:200]):
        return False
    if _kind(name) == "password" and "passw" in name.lower():
        return " " not in value.strip() and value.isascii() if is_literal else is_random(value)
    if name.lower().endswith(("authorization", "cookie")):
        return len(value) >= 12
    if "token" in name.lower():  # Parsers and language models have tokens too.
        return len(value) >= 12 and " " not in value and is_random(value)
    return " " not in value and (
        is_random(value) or (is_literal and len(value) >= 8 and not _CODE_OR_PATH.fullmatch(value))
    )


def is_random(value: str) -> bool:
    """Whether it could hardly be a word, a number, a path or a piece of code."""
    has_digit, has_letter = any(map(str.isdigit, value)), any(map(str.isalpha, value))
    is_mixed = len(value) >= 20 and sum(map(str.isupper, value)) > len(value) / 4 and not value.isupper()
    return len(value) >= 7 and ((has_digit and has_letter) or is_mixed) and not _CODE_OR_PATH.fullmatch(value)
