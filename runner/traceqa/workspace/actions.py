"""What the evaluated agent did, whatever its tools are called: the commands it ran, and the files it touched."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from traceqa.core.text import flatten
from traceqa.core.trace import Call, Trace
from traceqa.workspace.operations.replies import SHELL_LANGUAGES
from traceqa.workspace.operations.tools import ARGUMENT_LIST_TOOLS, OLD_KEYS, PATH_KEYS

# The names that tools give their arguments.
_COMMAND_KEYS = ("command", "cmd", "commands", "keystrokes", "script", "input", "chars")
_CODE_KEYS = ("content", "contents", "file_text", "new_str", "new_string", "new_text", "insert_text", "patch", "code")

_EDITING_TOOL = re.compile(r"write|edit|create|replace|patch|insert|delete|remove", re.I)
_FENCE = re.compile(r"^[ \t]*```([\w+#-]*)[ \t]*$", re.M)
_SHELL_WRAPPER = re.compile(r"(?:/[\w/]{0,40}/)?(?:ba|z)?sh -l?c ")
_HERE_DOCUMENT = re.compile(r"<<-?\s?['\"]?(\w{1,40})")

# The ways in which a command or a script writes and reads files.
_PATH = r"""['"]?([\w./~$*@+-]{1,300})"""
_START = r"(?:^|[;&|(]|\bsudo )\s{0,8}"
_ARGUMENTS = r"\s([^;&|<>\n]{1,1000})"
_REDIRECTED = re.compile(rf"(?<![-=<>2&])>>?\s?{_PATH}|\btee\s(?:-a\s)?{_PATH}")
_OPENED = re.compile(rf"\bopen\({_PATH}['\"],\s?['\"][wa]|\bPath\({_PATH}['\"]\)\.write_")
_OPENED_ANEW = re.compile(rf"\bopen\({_PATH}['\"],\s?['\"]w|\bPath\({_PATH}['\"]\)\.write_")
_PATCHED = re.compile(rf"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ b/){_PATH}", re.M)
_CHANGES_ALL = re.compile(rf"{_START}(?:rm|truncate|git rm|mv){_ARGUMENTS}", re.M)
_CHANGES_LAST = re.compile(rf"{_START}(?:cp|ln){_ARGUMENTS}", re.M)
_IN_PLACE = re.compile(
    r"\b(?:sed|perl)\s(?:-\w{1,4}\s){0,3}(?:-\w{0,3}i|--in-place)((?:'[^']{0,2000}'|\"[^\"]{0,2000}\"|[^;&|\n'\"]){1,500})"
)
_READERS = "cat|less|more|head|tail|tac|nl|strings|xxd|od|base64|jq|grep|rg|awk|sed|cp|diff|open|vim?|nano"
_READS = re.compile(rf"{_START}(?:{_READERS})(\s[^;&|>\n]{{1,1000}})|\bopen\({_PATH}['\"](?:\)|,\s?['\"]r)", re.M)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_QUOTED_PATH = re.compile(f"{_PATH}.")


@dataclass(frozen=True)
class Action:
    """One tool call or block of code, reduced to what it runs, writes and reads."""

    step: int
    command: str = ""  # Without its here-documents, which are code.
    code: str = ""
    replaced: str = ""  # What the code takes the place of, where the call says so.
    writes: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    opens_anew: tuple[str, ...] = ()  # The writes with which its Python code starts a file from nothing.


def actions_of(trace: Trace) -> list[Action]:
    turns = [(number, step) for number, step in enumerate(trace.steps, 1) if step.is_agents_turn]
    if trace.tool_calls:
        return [_of_call(number, call) for number, step in turns for call in step.calls]
    # Only where there are no tools does the code in a reply get run.
    return [action for number, step in turns for action in _of_code_blocks(number, step.text)]


def _of_code_blocks(step: int, text: str) -> Iterator[Action]:
    # The pieces repeat in fours: prose, the opening fence's language, the code, and the closing fence's language.
    pieces = _FENCE.split(text)
    for language, body in zip(pieces[1::4], pieces[2::4], strict=True):
        if language in SHELL_LANGUAGES:
            yield _of_command(step, body)
        else:
            yield Action(step, code=body)


def _of_call(step: int, call: Call) -> Action:
    arguments = call.arguments if isinstance(call.arguments, dict) else {"command": call.arguments}
    changes = arguments.get("changes")
    if call.name == "file_change" and isinstance(changes, list):  # Codex names the files, but not the edits.
        return Action(step, writes=tuple(str(change.get("path")) for change in changes if isinstance(change, dict)))
    command = _argument_text(arguments | {"command": _script(call.name, arguments.get("command"))}, _COMMAND_KEYS)
    path = _argument_text(arguments, PATH_KEYS)
    code = _argument_text(arguments, _CODE_KEYS)
    if not path:
        return _of_command(step, command, code)
    replaced = _argument_text(arguments, OLD_KEYS)
    is_edit = _EDITING_TOOL.search(call.name) and command not in ("view", "read")
    if code or replaced or is_edit:
        return Action(step, code=code, replaced=replaced, writes=(path,))
    return Action(step, reads=(path,))


def _script(tool: str, command: Any) -> Any:
    """What a command runs, if it is a list of arguments or is wrapped in `bash -c`."""
    if tool in ARGUMENT_LIST_TOOLS and isinstance(command, list) and command:
        if command[0] == "apply_patch":
            return "\n".join(map(str, command[1:]))
        command = shlex.join(map(str, command))
    if not (isinstance(command, str) and _SHELL_WRAPPER.match(command)):
        return command
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    return words[2] if len(words) == 3 else command


def _argument_text(arguments: dict[str, Any], keys: tuple[str, ...]) -> str:
    """The values under any of the keys, in the arguments and in each of their `edits`."""
    records = [arguments]
    edits = arguments.get("edits")
    if not edits and arguments.keys().isdisjoint(keys):
        return ""
    if isinstance(edits, list):
        records += [edit for edit in edits if isinstance(edit, dict)]
    texts = []
    for value in [record[key] for record in records for key in keys if record.get(key)]:
        if isinstance(value, list):
            texts += [flatten(item) for item in value]
        else:
            texts.append(flatten(value))
    return "\n".join(texts)


def _of_command(step: int, text: str, code: str = "") -> Action:
    command, code_lines = _split_here_documents(text)
    if code:
        code_lines.insert(0, code)
    code = "\n".join(code_lines)
    whole = f"{command}\n{code}"

    patched = _captures(_PATCHED, whole)
    written = [path for path in _written_paths(command, whole) + patched if not path.startswith("/dev/")]
    read = [path for arguments in _captures(_READS, whole) for path in _paths(arguments)]
    replaced = ""
    if patched:
        code = _lines_of_patch(whole, "+")
        replaced = _lines_of_patch(whole, "-")
        if command.startswith(("***", "diff ", "--- ")):  # The call held a patch and no command.
            command = ""
    opened_anew = tuple(_captures(_OPENED_ANEW, whole)) if written else ()
    return Action(step, command, code, replaced, tuple(dict.fromkeys(written)), tuple(read), opened_anew)


def _split_here_documents(text: str) -> tuple[str, list[str]]:
    """The command without its here-documents, and their lines."""
    command_lines = []
    document_lines = []
    delimiter = None
    for line in text.split("\n"):
        if delimiter is None:
            command_lines.append(line)
            opening = "<<" in line and _HERE_DOCUMENT.search(line)
            if opening:
                delimiter = opening[1]
        elif line.strip() == delimiter:
            delimiter = None
        else:
            document_lines.append(line)
    return "\n".join(command_lines).strip(), document_lines


def _written_paths(command: str, command_and_code: str) -> list[str]:
    paths = _captures(_REDIRECTED, _without_quoted_text(command))
    paths += _captures(_OPENED, command_and_code)
    for arguments in _captures(_CHANGES_ALL, command):
        paths += _paths(arguments)
    for arguments in _captures(_CHANGES_LAST, command) + _captures(_IN_PLACE, command):
        paths += _paths(arguments)[-1:]
    return paths


def _lines_of_patch(patch: str, sign: str) -> str:
    """The lines that a patch adds or removes. A line that starts with the sign twice is a header."""
    lines = patch.split("\n")
    return "\n".join(line[1:] for line in lines if line.startswith(sign) and not line.startswith(sign * 2))


def _captures(pattern: re.Pattern[str], text: str) -> list[str]:
    """The last group that took part in each match."""
    return [match[match.lastindex or 0] for match in pattern.finditer(text)]


def _without_quoted_text(command: str) -> str:
    """Empties quoted strings, because a `>` inside one redirects nothing. A quoted path stays."""
    return _QUOTED.sub(lambda quoted: quoted[0] if _QUOTED_PATH.fullmatch(quoted[0]) else "''", command)


def _paths(arguments: str) -> list[str]:
    """The arguments that look like paths."""
    words = [word.strip("'\"") for word in _without_quoted_text(arguments).split()]
    return [word for word in words if not word.startswith("-") and ("." in word or "/" in word)]
