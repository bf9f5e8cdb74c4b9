"""What one tool call asks for. Tools are known by the names of their arguments, which vary less than their own."""

import ast
import re
import shlex
from collections.abc import Mapping
from typing import Any

from traceqa.core.jsonutil import mappings
from traceqa.core.trace import Call
from traceqa.workspace.operations.kinds import (
    Copy,
    Delete,
    Edit,
    FileOperation,
    Patch,
    ReplaceLines,
    RunScript,
    ShellInput,
    UnknownChange,
    View,
    Write,
)
from traceqa.workspace.operations.patches import CODEX_START, codex_hunks, lines_of, patch_operations

PATH_KEYS = ("path", "file_path", "filepath", "filename", "file", "target_file", "absolute_path", "filePath")
OLD_KEYS = ("old_str", "old_string", "old_text", "oldString", "oldText")
ARGUMENT_LIST_TOOLS = ("shell", "local_shell", "container.exec")  # Elsewhere a list holds several commands.
_NEW_KEYS = ("new_str", "new_string", "new_text", "newString", "newText", "insert_text")
_TEXT_KEYS = ("file_text", "content", "contents", "text", "code")
_FOLDER_KEYS = ("workdir", "cwd", "working_directory", "directory", "dir_path")
_COUNT_KEYS = ("expected_replacements", "n_replacements")
_RANGE_KEYS = ("offset", "limit", "view_range", "start_line", "end_line", "start")

_READING_TOOL = re.compile(r"read|view|open", re.I)
_WRITING_TOOL = re.compile(r"write|create|save|append|edit", re.I)
_CHANGING_TOOL = re.compile(r"write|edit|replace|patch|insert", re.I)
_DELETING_TOOL = re.compile(r"delete|remove", re.I)
_SHELL_TOOL = re.compile(r"bash|shell|terminal|exec|command|cmd|run|action", re.I)
_CODE_TOOL = re.compile(r"python|exec|code|repl\b", re.I)
_KEYS = {"Enter": "\n", "C-m": "\n", "C-c": "\n", "C-d": "\n"}
_PYTHON_STRING = re.compile(r"""'(?:[^'\\\n]|\\[\\'nt])*+'|"(?:[^"\\\n]|\\[\\'nt])*+\"""")
_PYTHON_STRINGS = re.compile(rf"\[(?:(?:{_PYTHON_STRING.pattern})(?:, )?)++\]|{_PYTHON_STRING.pattern}")


def operations_of(call: Call) -> list[FileOperation | ShellInput]:
    """The operations in the order in which the tool applies them. Only the call's result says whether it did."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {"command": call.arguments}
    patch = _text(arguments, ("patch", "input", "command", "diff", "patchText")) or ""
    if patch.lstrip().startswith(CODEX_START) or "patch" in call.name.lower():
        operations = patch_operations(patch)
        if operations:
            return [*operations]
    if isinstance(arguments.get("operation"), dict):
        return [*_of_openai_patch(arguments["operation"])]
    if call.name == "file_change":  # Codex names the files, but not the edits.
        changes = mappings(arguments.get("changes"))
        return [UnknownChange(str(change.get("path")), "edited", change.get("kind") == "add") for change in changes]
    path = _text(arguments, PATH_KEYS)
    if path:
        return [*file_tool_operations(call.name, path, arguments)]
    source, destination = _text(arguments, ("source",)), _text(arguments, ("destination",))
    if source and destination and re.search("move|copy|rename", call.name):
        return [Copy(destination, source, is_move="copy" not in call.name)]
    return _of_running_tool(call.name, arguments)


def file_tool_operations(tool: str, path: str, arguments: Mapping[str, Any]) -> list[FileOperation]:
    """An editor with several commands is treated as the tool that its `command` names."""
    verb = _text(arguments, ("command",)) or tool
    if _READING_TOOL.search(verb):
        is_whole = not any(arguments.get(key) for key in _RANGE_KEYS)
        return [View(path)] if is_whole else []
    edits = [_edit(path, record) for record in mappings(arguments.get("edits"))] or [_edit(path, arguments)]
    new = _text(arguments, _NEW_KEYS)
    text = _text(arguments, _TEXT_KEYS)
    line = arguments.get("insert_line")
    if verb == "insert" and isinstance(line, int) and new is not None:
        return [ReplaceLines(path, line, line, new)]
    if verb != "create" and all(edits):
        return [edit for edit in edits if edit]
    is_ranged = any(arguments.get(key) for key in _RANGE_KEYS)
    if text is not None and _WRITING_TOOL.search(verb) and not is_ranged:
        appends = "append" in verb.lower() or arguments.get("append") is True or arguments.get("mode") == "append"
        return [Write(path, text, appends)]
    if _DELETING_TOOL.search(verb):
        return [Delete(path)]
    if _CHANGING_TOOL.search(verb):
        return [UnknownChange(path, f"used {verb} on")]
    return []


def _text(arguments: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if key in arguments and isinstance(text := arguments[key], str):
            return text
    return None


def _edit(path: str, record: Mapping[str, Any]) -> Edit | None:
    old = _text(record, OLD_KEYS)
    if old is None:
        return None
    expects_several = any(record.get(key) not in (None, 1) for key in _COUNT_KEYS)
    asks_for_all = any(record.get(key) is True for key in ("replace_all", "replaceAll", "allow_multiple"))
    return Edit(path, old, _text(record, _NEW_KEYS) or "", replace_all=expects_several or asks_for_all)


def _of_openai_patch(operation: Mapping[str, Any]) -> list[FileOperation]:
    """The Responses API's own apply_patch tool sends one file's part of a Codex patch."""
    path = _text(operation, ("path",))
    if not path:
        return []
    hunks = tuple(codex_hunks(lines_of((_text(operation, ("diff",)) or "").removesuffix("\n") + "\n")))
    match operation.get("type"):
        case "create_file":
            return [Write(path, "".join(line for hunk in hunks for line in hunk.new))]
        case "update_file":
            return [Patch(path, hunks)]
        case "delete_file":
            return [Delete(path)]
    return []


def _of_running_tool(tool: str, arguments: Mapping[str, Any]) -> list[FileOperation | ShellInput]:
    folder = _text(arguments, _FOLDER_KEYS) or ""
    keystrokes = _text(arguments, ("keystrokes", "chars"))
    if keystrokes is not None:
        return [ShellInput(folder, _typed_text(keystrokes), is_typed=True)]
    typed = _text(arguments, ("input",))
    if typed is not None and arguments.get("action") in ("type", "type_submit"):
        enter = "\n" if arguments["action"] == "type_submit" else ""
        return [ShellInput(folder, typed + enter, is_typed=True)]

    command = next((arguments[key] for key in ("command", "cmd", "commands", "script") if arguments.get(key)), None)
    if isinstance(command, list):
        words = [str(word) for word in command]
        command = shlex.join(words) if tool in ARGUMENT_LIST_TOOLS else "\n".join(words)
    is_javascript = tool == "exec" and isinstance(command, str) and "tools." in command
    if isinstance(command, str) and _SHELL_TOOL.search(tool) and not is_javascript:
        is_input = arguments.get("is_input") in (True, "true")  # It goes to a program that is already running.
        return [] if is_input else [ShellInput(folder, command)]
    code = _text(arguments, ("code", "input", "command"))
    if code and _CODE_TOOL.search(tool):
        return [RunScript(folder, code)]
    return []


def _typed_text(keystrokes: str) -> str:
    """Keys such as Enter go by name. Terminal-Bench 1 records keystrokes as Python prints a string or a list."""
    keys = [keystrokes]
    if _PYTHON_STRINGS.fullmatch(keystrokes) and keystrokes.isprintable():
        keys = [ast.literal_eval(literal) for literal in _PYTHON_STRING.findall(keystrokes)]
    return "".join(_KEYS.get(key, key) for key in keys)
