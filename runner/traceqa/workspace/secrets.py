"""What a secret looks like. Every pattern is bounded or possessive, so a search takes linear time."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from traceqa.workspace import secret_names
from traceqa.workspace.cues import cues_in
from traceqa.workspace.secret_values import erasable_parts, is_path, is_random, share_of_capitals


class SecretPattern(NamedTuple):
    """One form in which secrets are written."""

    kind: str
    regex: re.Pattern[str]  # The secret is its last group that matched, or else all of it.
    cues: tuple[str, ...] = ("",)  # A text with none of these, in lower case, is not searched.
    must_be_random: bool = False


class Secret(NamedTuple):
    """Where a secret stands in a text."""

    start: int
    end: int
    kind: str


_PREFIXES = (
    *("sk-", "sk_", "rk_live_", "rk_test_", "whsec_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
    *("glpat-", "glrt-", "gldt-", "glptt-", "glcbt-", "glsa_", "glc_", "xoxb-", "xoxp-", "xoxa-", "xoxs-", "xoxr-"),
    *("xoxe-", "xoxc-", "xapp-", "hf_", "npm_", "pypi-Ag", "dckr_pat_", "dckr_oat_", "AIza", "ya29.", "1//0", "gsk_"),
    *("xai-", "r8_", "pplx-", "lsv2_", "tvly-", "shpat_", "shpss_", "shpca_", "dop_v1_", "doo_v1_", "GOCSPX-", "hvs."),
    *("hvb.", "nvapi-", "csk-", "fw_", "tgp_v1_", "pcsk_", "e2b_", "dtn_", "wandb_v1_", "sbp_", "sb_secret_", "ntn_"),
    *("lin_api_", "figd_", "PMAK-", "ATATT", "ATBB", "sntrys_", "sntryu_", "sq0atp-", "sq0csp-", "dp.pt.", "dp.st."),
    *("pscale_tkn_", "pscale_pw_", "tskey-", "rubygems_", "AKCp", "NRAK-", "xkeysib-", "nfp_", "rpa_", "jina_", "phx_"),
    *("AGE-SECRET-KEY-", "HRKU-", "sqp_", "squ_", "bkua_", "CCIPAT_", "pul-", "ops_eyJ"),
)
_PREFIX = "|".join(map(re.escape, _PREFIXES))
_GAP = r"""(?:["']?[ \t]{1,20}|["'],\s{0,60})["']?"""  # Between arguments, in a shell or in a list.
_ARGUMENTS = r"(?:[^\n;&|]|(?<=[,\\ ])\n){0,200}?"
_ARGUMENT = r"""([^\s"'-][^\s"']{2,500}+)"""


def _option(programs: Sequence[str], option: str) -> SecretPattern:
    """A password that follows an option of one of these programs."""
    regex = rf"\b(?:{'|'.join(programs)}){_ARGUMENTS}[\s\"']{option}{_ARGUMENT}"
    return SecretPattern("password", re.compile(regex), cues=tuple(programs))


_PRIVATE_KEY = SecretPattern(
    "private_key",
    re.compile(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----|Private-Lines: \d"),
    ("private key", "private-lines"),
)
_KEY_LINE = re.compile(r"(?:(?!-----).){0,120}?([A-Za-z0-9+/]{30,}+=*)", re.S)
_LEAST_CAPITALS_IN_BASE64 = 0.15
_LAST_KEY_LINE = re.compile(r"""[^\n]{0,4}\n[^A-Za-z\n]{0,20}?([A-Za-z0-9+/]{2,29}+=*)[^A-Za-z]{1,30}END """)
# The module secret_names finds these, so this pattern only carries their cues.
_NAMED = SecretPattern("named", re.compile(""), secret_names.CUES)

PATTERNS = (
    _PRIVATE_KEY,
    _NAMED,
    SecretPattern(
        "api_key",
        # Inside a longer name, such as a file's, a prefix counts only before a long run of letters and digits.
        re.compile(
            rf"(?<![A-Za-z\d])(?=(?:{_PREFIX})[\w-]{{20}})"
            rf"(?:(?<![_-])|(?=[\w./-]{{0,30}}[A-Za-z\d]{{20}}))(?:{_PREFIX})"
            r"(?=[\w-]{0,60}(?:[A-Z]|\d[a-z]{1,9}\d|\d{8}))[\w-]++(?:\.[\w-]{20,}+)*+",
            re.A,
        ),
        tuple(prefix.lower() for prefix in _PREFIXES),
    ),
    SecretPattern("api_key", re.compile(r"(?<![A-Za-z\d])A[KS]IA[A-Z0-9]{16}(?![A-Za-z\d])"), ("akia", "asia")),
    SecretPattern("api_key", re.compile(r"SG\.[\w-]{20,30}\.[\w-]{40,50}"), ("sg.",)),
    SecretPattern(
        "api_key", re.compile(r"(?:ABSK|bedrock-api-key-)[A-Za-z\d+/]{30,}+=*"), ("absk", "bedrock-api-key-")
    ),
    SecretPattern("api_key", re.compile(r"dapi[0-9a-f]{32}\b"), ("dapi",)),
    SecretPattern("api_key", re.compile(r":(?<=\d{8}:)(AA[\w-]{33})(?![\w-])"), (":aa",)),  # Telegram's bots.
    # A PEM block in base64, as in a Kubernetes configuration. The alternatives spell "PRIVATE" at each offset.
    SecretPattern(
        "private_key",
        re.compile(r"LS0tLS1CRUdJTi(?=\w{0,16}(?:UFJJVkFU|BSSVZBVE|QUklWQVRF))[A-Za-z\d+/]++=*"),
        ("ls0tls1crudjti",),
    ),
    SecretPattern("jwt", re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+", re.A), ("eyj",)),
    SecretPattern(
        "password",
        re.compile(r"""://[^\s:/"'\[]{0,200}+:(?!\d{1,5}[/?#])([^\s"']{1,200}?)@[\w\[][^\s@/"']{0,200}+(?!@)"""),
        ("://",),
    ),
    SecretPattern("token", re.compile(r"://([\w.~-]{16,200}+)(?::[\w-]{0,20})?@\w"), ("://",), must_be_random=True),
    SecretPattern("password", re.compile(r":([^\s:\"'@]{4,200}+)@(?:tcp|unix)\("), ("@tcp(", "@unix(")),
    SecretPattern("password", re.compile(r"jdbc:oracle:\w{1,9}:\w{1,80}/([^\s@]{1,200}+)@"), ("jdbc:oracle",)),
    SecretPattern(
        "password",
        re.compile(r""":(?:[56]432|\*):[\w*-]{1,80}:[\w*-]{1,80}:([^\s"']{4,200}+)"""),
        ("432:", ":*:"),
    ),
    _option(["curl"], rf"(?:-u|-U|--user|--proxy-user)(?:{_GAP}|=)?[\w.@-]{{1,80}}:"),
    _option(["mysql", "mariadb", "7z"], "-p[\"']?"),
    _option(["login", "mongo"], rf"-p(?:{_GAP}|=)(?!\d{{1,5}}\b)"),
    _option(["redis-cli"], rf"-a{_GAP}"),
    _option(["sqlcmd", "unzip"], rf"-P{_GAP}"),
    _option(["ldap"], rf"-w{_GAP}"),
    _option(["openssl"], "pass:"),
    SecretPattern("password", re.compile(rf"sshpass{_GAP}-p(?:{_GAP})?{_ARGUMENT}"), ("sshpass",)),
    SecretPattern(
        "password",
        re.compile(
            rf"""echo (?:-n )?["']?(?:\w{{1,40}}:)?{_ARGUMENT}["']? ?\|{_ARGUMENTS}"""
            r"(?:--password-stdin|--with-token|chpasswd|sudo -S)"
        ),
        ("--password-stdin", "--with-token", "chpasswd", "sudo -s"),
    ),
    SecretPattern(
        "token",
        re.compile(rf"login(?:{_GAP}--\w{{1,20}})?{_GAP}([\w-]{{24,}}+)(?![.@/])"),
        ("login",),
        must_be_random=True,
    ),
    SecretPattern(
        "password", re.compile(rf"\blogin[ \t]\S{{1,80}}\s{{1,20}}password[ \t]{_ARGUMENT}(?=\n|$)"), ("login",)
    ),
    SecretPattern(
        "password",
        re.compile(r"(?:PASSWORD|with password|(?i:identified (?:with \w{1,40} )?by))[ (]'([^'\n]{1,200})'"),
        ("password", "identified"),
    ),
    SecretPattern(
        "authorization",
        re.compile(
            r"""authorization["']?\]?\s?[:=,] ?["']?(?:basic|bearer|token|bot|apikey|key) ([\w+/=.~-]{8,}+)"""
            r"|bearer (?=[\w+/=.~-]{0,60}\d)([\w+/=.~-]{16,}+)",
            re.I | re.A,
        ),
        ("authorization", "bearer"),
    ),
    SecretPattern(
        "cookie",
        re.compile(r"""\b[Cc]ookie: ([\w.-]{1,80}=[^\s"'\\;]++(?:; [\w.-]{1,80}=[^\s"'\\;]++)*+)"""),
        ("cookie: ",),
    ),
    SecretPattern(
        "signature",
        re.compile(
            r"[?&;](?:x-(?:amz|goog)-(?:signature|credential|security-token)|signature|sig|key)=([\w%+/=.~-]{12,}+)",
            re.I | re.A,
        ),
        ("x-amz-", "x-goog-", "signature", "sig", "key"),
    ),
    SecretPattern(
        "webhook",
        re.compile(
            r"(?:hooks\.slack\.com/\w{1,12}|discord(?:app)?\.com/api/(?:v\d\d?/)?webhooks/\d{1,30}"
            r"|webhook\.office\.com/webhookb2|hooks\.zapier\.com/hooks/catch)/([\w/@-]{12,}+)"
        ),
        ("hook",),
    ),
)
EMAILS = SecretPattern(
    "email", re.compile(r"(?<![\w.+-])[\w.+-]{1,64}+@(?:[\w-]{1,63}+\.){1,8}[A-Za-z]{2,24}\b"), ("@",)
)
PHONES = SecretPattern(
    "phone",
    re.compile(r"(?<![\w.+-])(?:\+\d(?:[ ().-]{0,2}\d){7,14}|(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4})(?![\w-])"),
)


def possible_in(text: str, patterns: Sequence[SecretPattern]) -> list[SecretPattern]:
    """The patterns that may match, each with only the cues that the text has. Most traces have hardly any."""
    present = cues_in(text.lower(), [cue for pattern in patterns for cue in pattern.cues])
    if not present:
        return []
    possible = []
    for pattern in patterns:
        if present.issuperset(pattern.cues):
            possible.append(pattern)
        elif not present.isdisjoint(pattern.cues):
            possible.append(pattern._replace(cues=tuple(present.intersection(pattern.cues))))
    return possible


def find(text: str, patterns: Sequence[SecretPattern]) -> Iterator[Secret]:
    """The secrets in a text whose escapes have been decoded. They may overlap."""
    for pattern in possible_in(text, patterns):
        if pattern.regex is _PRIVATE_KEY.regex:
            yield from _private_keys(text)
        elif pattern.regex is _NAMED.regex:
            for start, end, kind in secret_names.named_values(text):
                yield from _erasable(text, Secret(start, end, kind))
        else:
            yield from _matches(text, pattern)


def find_under(name: str, text: str) -> Iterator[Secret]:
    """The secrets in a text that is the whole value of a field with this name."""
    kind = secret_names.kind_of(name)
    value = text.removesuffix("\n")
    if kind and "\n" not in value and secret_names.is_secret(kind, value, is_literal=True):
        yield from _erasable(text, Secret(0, len(value), kind))


def _matches(text: str, pattern: SecretPattern) -> Iterator[Secret]:
    for match in pattern.regex.finditer(text):
        if pattern.kind in ("custom", "email", "phone"):  # The user asked for exactly these.
            if match[0]:
                yield Secret(*match.span(), pattern.kind)
            continue
        group = match.lastindex or 0
        if group and secret_names.is_placeholder(match[group]):
            continue
        if not pattern.must_be_random or is_random(match[group]):
            yield from _erasable(text, Secret(*match.span(group), pattern.kind))


def _erasable(text: str, secret: Secret) -> Iterator[Secret]:
    for start, end in erasable_parts(text[secret.start : secret.end]):
        yield Secret(secret.start + start, secret.start + end, secret.kind)


def _private_keys(text: str) -> Iterator[Secret]:
    """Only a key's base64 is replaced. Whatever else stands between its markers stays."""
    starts = [header.end() for header in _PRIVATE_KEY.regex.finditer(text)]
    for key_start, limit in pairwise([*starts, len(text)]):
        lines: list[Secret] = []
        for start, end in _key_lines(text, key_start, limit):
            if lines and text[lines[-1].end : start].isspace():
                start = lines.pop().start
            lines.append(Secret(start, end, "private_key"))
        yield from lines


def _key_lines(text: str, position: int, limit: int) -> Iterator[tuple[int, int]]:
    """The span of each line of base64. The last may be short, so it counts only just before the END marker."""
    while line := _KEY_LINE.match(text, position, limit):
        position = line.end()
        if share_of_capitals(line[1]) >= _LEAST_CAPITALS_IN_BASE64 and not is_path(line[1]):
            yield line.span(1)
    last = _LAST_KEY_LINE.match(text, position)
    if not last or len(last[1]) % 4 != 0 or is_path(last[1]):
        return
    if last[1].endswith("=") or share_of_capitals(last[1]) >= _LEAST_CAPITALS_IN_BASE64:
        yield last.span(1)
