"""Recording a run before anything can refuse it, so that a later gate never passes on the run before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from traceqa.core.errors import TraceqaError, why_failed
from traceqa.core.records import RunInfo, now
from traceqa.core.run_names import why_not_a_name
from traceqa.core.start_notes import leave_note
from traceqa.core.store_location import store_folder
from traceqa.core.text import visible
from traceqa.store.store import Store


@contextmanager
def recorded_run(
    store: object, sources: Sequence[str], name: str | None = None, run_id: str | None = None
) -> Iterator[str]:
    """Gives the id for the run's `Batch`. The run is the latest from now on, and an error marks it as aborted.

    `store` is the flag or keyword, if one was given. Where there is no store, there is no earlier run to replace.
    The run takes its name at once too. `RunRequest` refuses a bad one. `run_id` is that of an earlier start note.
    """
    root = store_folder(store)
    run = RunInfo(run_id=run_id or leave_note(store, name), sources=[visible(source) for source in sources])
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
