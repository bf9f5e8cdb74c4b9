"""Recording the runs that are known only by their start notes."""

from pathlib import Path

from traceqa.core.records import RunInfo
from traceqa.core.start_notes import StartNote, notes_of
from traceqa.store.database import Database


def record_started_runs(database: Database, root: Path) -> None:
    """If the store cannot be written to, they are recorded only in this process's copy, and the notes stay."""
    notes = notes_of(root)
    if not notes:
        return

    def record() -> None:
        for note in notes:
            if not _is_outdated(database, note):
                run = _run_of(note, root)
                sql = "INSERT OR IGNORE INTO runs (run_id, info) VALUES (?, ?)"
                database.query(sql, run.run_id, run.model_dump_json())

    database.write_here_or_in_copy(record)
    if not database.is_copy:
        for note in notes:
            note.remove()


def _is_outdated(database: Database, note: StartNote) -> bool:
    """Another user, who never saw the note, may have made a whole run of the same name since."""
    sql = """SELECT info FROM runs WHERE taskset IS NULL AND json_extract(info, '$.name') IS ?
        ORDER BY rowid DESC LIMIT 1"""
    latest = [RunInfo.model_validate_json(info) for info in database.column(sql, note.name)]
    return any(run.started > note.started and run.state == "finished" for run in latest)


def _run_of(note: StartNote, root: Path) -> RunInfo:
    run = RunInfo(run_id=note.run_id, name=note.name, started=note.started)
    if note.path.parent != root:
        run.state = "aborted"
        run.why_aborted = "It could not write to the store. To use an earlier run, give its id."
    return run
