"""Finding the store before the settings have loaded, or when they cannot. This module imports nothing slow."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path

PROJECT_FILE = Path("traceqa.toml")
PROJECT_ENV_FILE = Path(".env")
DEFAULT_STORE = Path(".traceqa")
STORE_MARKER = "traceqa.sqlite"
_STORE_KEY = re.compile(r"""^[ \t]*["']?store["']?[ \t]*=.*""", re.MULTILINE)


def user_env_file() -> Path:
    return Path.home() / ".hud" / ".env"


def store_folder(given: object) -> Path:
    """The `store` setting alone, in the usual order of precedence. `given` is the flag or keyword, if there is one."""
    if isinstance(given, str | os.PathLike):
        return Path(given)
    for variables in _layers_of_variables():
        for name, value in variables.items():
            if name.upper() == "TRACEQA_STORE" and value:
                return Path(value)
    return Path(_store_in(_text_of(PROJECT_FILE)) or DEFAULT_STORE)


def _layers_of_variables() -> Iterator[Mapping[str, str | None]]:
    yield os.environ
    for file in (PROJECT_ENV_FILE, user_env_file()):
        text = _text_of(file)
        if "TRACEQA_STORE" in text.upper():
            from dotenv import dotenv_values

            yield dotenv_values(stream=StringIO(text))


def _store_in(project: str) -> str | None:
    """A mistake on another line of traceqa.toml does not hide the line that names the store."""
    for text in (project, *_STORE_KEY.findall(project)):
        with suppress(tomllib.TOMLDecodeError):
            store = tomllib.loads(text).get("store")
            return store if isinstance(store, str) else None
    return None


def _text_of(path: Path) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
