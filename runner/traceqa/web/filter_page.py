"""The page of the traces that a filter keeps and drops, and the download of the kept ones."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, StreamingResponse

from traceqa.core.errors import SetupError
from traceqa.runs.filtering.output import write_output
from traceqa.runs.filtering.plan import NOT_REDACTED, plan_filter
from traceqa.sources.archives import write_zip
from traceqa.web.state import App, Number

router = APIRouter()

_ROWS_PER_PAGE = 200
_CHUNK_BYTES = 1 << 20


@router.get("/runs/{name}/filter")
def filter_page(app: App, name: str, show: Literal["dropped", "kept"] = "dropped", skip: Number = 0) -> HTMLResponse:
    run = app.run(name)
    plan = plan_filter(app.store, run)
    refusal = None
    try:
        plan.check_sources()
    except SetupError as error:
        refusal = str(error)
    rows = {"dropped": [row for row in plan.rows if not row.kept], "kept": [row for row in plan.rows if row.kept]}
    return app.page(
        "filter",
        run,
        plan=plan,
        rows=rows,
        show=show,
        skip=skip,
        size=_ROWS_PER_PAGE,
        refusal=refusal,
        notice=NOT_REDACTED,
    )


@router.get("/runs/{name}/kept.zip")
def kept_traces(app: App, name: str) -> StreamingResponse:
    """The server chooses where it is written, and nothing of it is left once it has been sent."""
    run = app.run(name)
    plan = plan_filter(app.store, run)
    with tempfile.TemporaryDirectory(prefix="traceqa-") as temporary:
        folder = Path(temporary, "kept")
        archive = Path(temporary, "kept.zip")
        write_output(plan, folder, app.store)
        write_zip(folder, archive)
        headers = {
            "content-disposition": f'attachment; filename="kept-{run.run_id}.zip"',
            "content-length": str(archive.stat().st_size),
        }
        # The open file outlives its folder.
        return StreamingResponse(_chunks(archive.open("rb")), media_type="application/zip", headers=headers)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
