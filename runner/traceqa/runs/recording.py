"""Recording a run before anything can refuse it, so that a later gate never passes on the run before."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values

from traceqa.core.errors import TraceqaError, why_failed
from traceqa.core.records import RunInfo, now
from traceqa.core.run_names import why_not_a_name
from traceqa.core.settings import PROJECT_FILE, Settings
from traceqa.core.text import visible
from traceqa.store.store import Store

_STORE_KEY = re.compile(r"""^[ \t]*["']?store["']?[ \t]*=.*""", re.MULTILINE)


@contextmanager
def recorded_run(store: object, sources: Sequence[str], name: str | None = None) -> Iterator[str]:
    """Gives the id for the run's `Batch`. The run is the latest from now on, and an error marks it as aborted.

    `store` is the flag or keyword, if one was given. Where there is no store, there is no earlier run to replace.
    The run takes its name at once too. `RunRequest` refuses a bad one.
    """
    root = _store_folder(store)
    run = RunInfo(sources=[visible(source) for source in sources])
    if not why_not_a_name(name):
        run.name = name
    # The run reports a store that it cannot use when it opens the store itself.
    with suppress(TraceqaError, OSError), Store(root) as opened:
        opened.save_run(run)
    try:
        yield run.run_id
    except BaseException as error:
        with suppress(TraceqaError, OSError), Store(root) as opened:
            run = opened.run(run.run_id)
            if run.state == "running":
                run.state = "aborted"
                run.why_aborted = visible(why_failed(error))
                run.ended = now()
                opened.save_run(run)
        raise


def _store_folder(given: object) -> Path:
    """The `store` setting alone, in the usual order of precedence. It is found even if the settings cannot load."""
    if isinstance(given, str | os.PathLike):
        return Path(given)
    env_files = (Path(".env"), Path.home() / ".hud" / ".env")
    layers: list[Mapping[str, str | None]] = [os.environ]
    layers += [dotenv_values(stream=StringIO(_text_of(file))) for file in env_files]
    for variables in layers:
        for name, value in variables.items():
            if name.upper() == "TRACEQA_STORE" and value:
                return Path(value)
    return Path(_store_in(_text_of(PROJECT_FILE)) or Settings.model_fields["store"].default)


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
