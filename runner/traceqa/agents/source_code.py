"""A function as text, so that an agent's version changes when its code does."""

import ast
import linecache
from collections.abc import Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

_MOST_NESTING = 8


def source_of(function: Any) -> str:
    """The function's source, and then that of the values and the functions of its own module that it uses.

    Comments and layout are left out. The text is the same in every process, and in every folder.
    """
    return _text_of(function, within=())


def _text_of(value: Any, within: tuple[int, ...]) -> str:
    """`within` holds the ids of the values that led to this one."""
    if value is None or isinstance(value, str | bytes | int | float):
        return repr(value)
    if id(value) in within or len(within) > _MOST_NESTING:
        return "..."
    text_of = partial(_text_of, within=(*within, id(value)))
    if isinstance(value, FunctionType):
        used = [f"{name} = {text_of(item)}" for name, item in _values_used_by(value)]
        return "\n".join([_code_text(value.__code__), *used])
    if isinstance(value, MethodType):
        return text_of([value.__func__, _attributes_of(value.__self__)])
    if isinstance(value, partial):
        return text_of([value.func, value.args, value.keywords])
    if isinstance(value, dict):
        return text_of(list(value.items()))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(text_of, value))}]"
    if isinstance(value, set | frozenset):
        return f"[{', '.join(sorted(map(text_of, value)))}]"
    if callable(value) and isinstance(type(value).__call__, FunctionType):
        return text_of([type(value).__call__, _attributes_of(value)])
    # The `repr` of any other object may hold its address.
    return type(value).__name__


def _attributes_of(instance: object) -> dict[str, Any]:
    return dict(getattr(instance, "__dict__", {}))


def _values_used_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    if function.__defaults__ or function.__kwdefaults__:
        yield "defaults", [function.__defaults__, function.__kwdefaults__]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    for name in sorted(_names_in(code) & function.__globals__.keys()):
        value = function.__globals__[name]
        is_own_function = isinstance(value, FunctionType) and value.__module__ == function.__module__
        if is_own_function or isinstance(value, str | int | float | list | tuple | set | frozenset | dict):
            yield name, value


def _names_in(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
    return names


def _code_text(code: CodeType) -> str:
    return _source_in_file(code, code.co_filename) or _compiled_text(code)


@cache
def _source_in_file(code: CodeType, file_name: str) -> str:
    """It is cached because the file may be edited while its old code still runs."""
    linecache.checkcache(file_name)
    try:
        module = ast.parse("".join(linecache.getlines(file_name)))
    except SyntaxError:
        return ""
    found = []
    for node in ast.walk(module):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            first_line = node.lineno
        elif isinstance(node, ast.FunctionDef) and code.co_name == node.name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        else:
            continue
        if first_line == code.co_firstlineno:
            found.append(ast.unparse(node))
    if len(found) > 1:  # Lambdas that share a line differ in what they read.
        found.append(f"reads {sorted(_names_in(code))}")
    return "\n".join(found)


def _compiled_text(code: CodeType) -> str:
    """For code that has no file, as at a prompt. Unlike source, it differs between versions of Python."""
    constants = [_compiled_text(item) if isinstance(item, CodeType) else source_of(item) for item in code.co_consts]
    return f"{code.co_name} {code.co_code.hex()} {code.co_names} {constants}"
