"""The store's runs, traces and analyses."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from traceqa.core.content import content_digest
from traceqa.core.errors import SetupError
from traceqa.core.location import Location
from traceqa.core.records import Analysis, RunInfo, State, StoredRun, TraceRecord
from traceqa.core.settings import Redaction
from traceqa.core.trace import Trace
from traceqa.store import rows
from traceqa.store.cache import VerdictCache
from traceqa.store.database import Database, placeholders
from traceqa.store.folder import StoreFolder
from traceqa.store.history import HistoryTables
from traceqa.store.prune import Pruned, prune
from traceqa.store.replays import ReplayCache, TaskCheckTable
from traceqa.store.reviews import ReviewTable
from traceqa.store.search import Search
from traceqa.store.started_runs import record_started_runs
from traceqa.store.stored_rows import StoredRows
from traceqa.store.upgrade import pack_some
from traceqa.store.web_tables import AgentTable, ColumnTable

# Tasksets come last, so that the web app never changes which run is the latest.
_NEWEST_FIRST = "ORDER BY taskset IS NOT NULL, rowid DESC"


class Store(StoreFolder):
    """An open store. The threads of a process share one, and several processes may open the same folder."""

    def __init__(self, root: Path, *, create: bool = False) -> None:
        super().__init__(root, create=create)
        self.redaction = Redaction()  # For the records of runs. A run replaces it with its own settings.
        self._database = Database(self._database_file)
        record_started_runs(self._database, self.root)
        if create:
            self._database.require_writable()
        self.cache = VerdictCache(self._database, self.root)
        self.replays = ReplayCache(self._database)
        self.task_checks = TaskCheckTable(self._database)
        self.search = Search(self._database)
        self.columns = ColumnTable(self._database)
        self.agents = AgentTable(self._database)
        self.history = HistoryTables(self._database)
        self.reviews = ReviewTable(self._database)
        pack_some(self, self._database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    @property
    def version(self) -> str:
        """Changes with every write, by this process or another."""
        return self._database.version

    def transaction(self) -> AbstractContextManager[None]:
        """All of the block's writes to the database happen, or none does."""
        return self._database.transaction()

    def check_integrity(self) -> str:
        """The word `ok`, or the first damage that SQLite finds."""
        return str(self._database.column("PRAGMA quick_check")[0])

    def prune(self, keep: int, older_than_days: float, dry_run: bool = False) -> Pruned:
        """Delete old runs. Tasksets, reviewed runs and each name's latest stay, and so does what they have reused."""
        return prune(self, self._database, keep, older_than_days, dry_run)

    # Runs

    def save_run(self, run: RunInfo) -> None:
        """The run is redacted in place, because reports are made from the same object."""
        _redact(run, self.redaction)
        row = {"run_id": run.run_id, "taskset": run.taskset, "info": run.model_dump_json()}
        self._database.upsert("runs", "run_id", row)

    def runs(self) -> list[RunInfo]:
        """The newest first, and then the tasksets."""
        found = self._database.column(f"SELECT info FROM runs {_NEWEST_FIRST}")
        return [RunInfo.model_validate_json(info) for info in found]

    def runs_named(self, name: str) -> list[RunInfo]:
        """The newest first."""
        found = self._database.column(
            "SELECT info FROM runs WHERE json_extract(info, '$.name') = ? ORDER BY rowid DESC", name
        )
        return [RunInfo.model_validate_json(info) for info in found]

    def run(self, name: str | None = None, *, other_than: str | None = None) -> RunInfo:
        """The latest run of this name, or else the one with this id, taskset's name, or start or end of an id.

        With no name, the latest of all. Neither kind of latest is ever the run whose id is `other_than`.
        """
        if name is None or name == "latest":
            matches = self._database.column(
                f"SELECT info FROM runs WHERE run_id IS NOT ? {_NEWEST_FIRST} LIMIT 1", other_than
            )
            if other_than and not matches:
                raise SetupError("There is no other run yet.")
        elif named := self.runs_named(name):
            others = [run for run in named if run.run_id != other_than]
            if not others:
                raise SetupError(f"There is no other run named {name!r} yet. `traceqa runs` lists them.")
            return others[0]
        else:
            exact = "SELECT info FROM runs WHERE ?1 IN (run_id, taskset)"
            by_part = "SELECT info FROM runs WHERE ?1 IN (substr(run_id, 1, length(?1)), substr(run_id, -length(?1)))"
            matches = self._database.column(exact, name) or self._database.column(by_part, name)
        if len(matches) != 1:
            problem = "Several runs match" if matches else "There is no run"
            raise SetupError(f"{problem} {repr(name) if name else 'yet'}. `traceqa runs` lists them.")
        return RunInfo.model_validate_json(matches[0])

    def load(self, run: RunInfo, agents: Sequence[str] | None = None) -> StoredRun:
        """A run's traces, results and reviews. With `agents`, only the results of those agents are read."""
        analyses = list(self.analyses(run.run_id, agents))
        traces = self.traces(run.run_id)
        return _with_reviews(run, analyses, traces, self.reviews)

    @contextmanager
    def snapshot(self, run: RunInfo, agents: Sequence[str] | None = None) -> Iterator[StoredRun]:
        """Like `load`, but results and traces are read anew on each pass, so memory does not grow with the run.

        They can be read until the block ends, and stay as they were when it began, whatever is written meanwhile.
        """
        with ExitStack() as connections:
            database = self._database
            if not database.is_copy:  # Nothing changes the copy through which a read-only store is read.
                database = connections.enter_context(closing(Database(self._database_file)))
                database.query("BEGIN")
            analyses = self._analysis_rows(database, *_results_condition(run.run_id, agents))
            traces = StoredRows(database, "traces", rows.trace_from_row, "run_id = ?", run.run_id)
            yield _with_reviews(run, analyses, traces, ReviewTable(database))

    def load_outcomes(self, run: RunInfo) -> StoredRun:
        """Like `load`, but quicker, for counting over many runs. Only a finding has more than its outcome."""
        sql = f"SELECT {rows.OUTCOME_RECORD} FROM analyses WHERE run_id = ? AND purpose = 'result' ORDER BY rowid"
        analyses = [Analysis.model_validate_json(record) for record in self._database.column(sql, run.run_id)]
        traces = self.traces(run.run_id)
        return StoredRun(run, analyses, traces, self.reviews.holding(analyses, traces))

    def spend(self, run_id: str, cost_usd: float | None) -> None:
        """Spending is counted apart from the analyses, because those can be replaced or deleted."""
        self._database.query("UPDATE runs SET spent_usd = spent_usd + ? WHERE run_id = ?", cost_usd, run_id)

    def spent(self, run_id: str) -> float | None:
        """None if any of its costs is unknown."""
        spent: float | None = self._database.column("SELECT spent_usd FROM runs WHERE run_id = ?", run_id)[0]
        return spent

    # Traces

    def save_trace(
        self,
        run_id: str,
        trace: Trace,
        workspace: str | None,
        metadata: dict[str, Any] | None = None,
        error: str | None = None,
        location: Location | None = None,
    ) -> None:
        """`metadata` and `error` are the redacted forms of the trace's own, which are never saved."""
        row = rows.trace_to_row(run_id, replace(trace, error=error), workspace, metadata or {}, content_digest(trace))
        row["location"] = location.to_json() if location else "null"
        self._database.upsert("traces", "run_id, trace_id", row)

    def locations(self, run_id: str) -> dict[str, Location] | None:
        """Those of the run's traces that have one, by id. None if the run is too old to have recorded them."""
        found = self._database.query("SELECT trace_id, location FROM traces WHERE run_id = ? ORDER BY rowid", run_id)
        if any(location is None for _, location in found):
            return None
        return {trace_id: Location.from_fields(json.loads(text)) for trace_id, text in found if text != "null"}

    def copy_provenance(self, run_id: str, trace: TraceRecord) -> None:
        """Give a trace's analyses the source, model and metadata that it has now, as after it was moved."""
        self._database.query(
            """UPDATE analyses
            SET record = json_set(record, '$.source', ?, '$.evaluated_model', ?, '$.metadata', json(?))
            WHERE run_id = ? AND subject = ?""",
            trace.source,
            trace.evaluated_model,
            json.dumps(trace.metadata),
            run_id,
            rows.trace_subject(trace.trace_id),
        )

    def trace(self, run_id: str, trace_id: str) -> TraceRecord | None:
        found = self._select_traces("run_id = ? AND trace_id = ?", run_id, trace_id)
        return found[0] if found else None

    def traces(self, run_id: str) -> list[TraceRecord]:
        return self._select_traces("run_id = ?", run_id)

    def count_missing_traces(self, run_id: str) -> int:
        sql = "SELECT count(*) FROM traces WHERE run_id = ? AND status = 'missing'"
        return int(self._database.column(sql, run_id)[0])

    def traces_of_task(self, run_id: str, task_id: str) -> list[TraceRecord]:
        return self._select_traces("run_id = ? AND task_id = ?", run_id, task_id)

    def delete_trace(self, run_id: str, trace_id: str) -> None:
        """Its analyses go too."""
        with self.transaction():
            self._database.query("DELETE FROM traces WHERE run_id = ? AND trace_id = ?", run_id, trace_id)
            self._database.query("DELETE FROM analyses WHERE run_id = ? AND trace_id = ?", run_id, trace_id)

    def _select_traces(self, condition: str, *values: str) -> list[TraceRecord]:
        found = self._database.query(f"SELECT * FROM traces WHERE {condition} ORDER BY rowid", *values)
        return [rows.trace_from_row(row) for row in found]

    # Writing analyses

    def save(self, analysis: Analysis, reuse_key: str | None = None) -> None:
        """Replaces the same agent's analysis of the same subject. With a key, the result is also cached."""
        row = rows.analysis_to_row(analysis, reuse_key, self.root)
        with self.transaction():
            self._database.upsert("analyses", "run_id, subject, agent", row)
            if reuse_key:
                self.cache.add_row(row)

    def update(self, analysis: Analysis, reuse_key: str | None = None) -> None:
        """Like `save`, but an analysis that was replaced meanwhile goes only to its agent's history and the cache."""
        row = rows.analysis_to_row(analysis, reuse_key, self.root)
        with self.transaction():
            is_kept = self.history.update(row)
            if self._database.query("SELECT 1 FROM analyses WHERE analysis_id = ?", analysis.analysis_id):
                self._database.upsert("analyses", "run_id, subject, agent", row)
            elif not is_kept:
                return
            if reuse_key:
                self.cache.add_row(row)

    def change_states(self, analysis_ids: Sequence[str], state: State, *, only_from: Sequence[State]) -> None:
        self._database.query(
            f"""UPDATE analyses SET state = ?
            WHERE analysis_id IN (SELECT value FROM json_each(?)) AND state IN ({placeholders(len(only_from))})""",
            state,
            json.dumps(analysis_ids),
            *only_from,
        )

    def reset_interrupted(self) -> None:
        """Make idle what an earlier web server had under way. The results of other runs are left alone."""
        self._database.query(
            """UPDATE analyses SET state = 'idle' WHERE state IN ('queued', 'running')
            AND (purpose != 'result' OR run_id IN (SELECT run_id FROM runs WHERE taskset IS NOT NULL))"""
        )

    def delete_analysis(self, run_id: str, agent: str, trace_id: str) -> None:
        self._database.query(
            "DELETE FROM analyses WHERE run_id = ? AND agent = ? AND trace_id = ?", run_id, agent, trace_id
        )

    # Reading analyses

    def analyses(self, run_id: str, agents: Sequence[str] | None = None) -> Iterator[Analysis]:
        """A run's results, of all its agents or of these. Patterns and one-off questions are not results."""
        return self._select_analyses(*_results_condition(run_id, agents))

    def analyses_of_task(self, run_id: str, task_id: str) -> list[Analysis]:
        """The results on a task and on each of its traces."""
        return list(self._select_analyses("run_id = ? AND task_id = ? AND purpose = 'result'", run_id, task_id))

    def analyses_about(self, run_id: str, traces: Sequence[TraceRecord]) -> list[Analysis]:
        """The results and one-off questions on these traces, and the results on their tasks as a whole."""
        subjects = {rows.trace_subject(trace.trace_id) for trace in traces}
        subjects.update(rows.task_subject(trace.task_id) for trace in traces if trace.task_id)
        condition = "run_id = ? AND subject IN (SELECT value FROM json_each(?))"
        return list(self._select_analyses(condition, run_id, json.dumps(list(subjects))))

    def runnable(
        self, run_id: str, agent: str, task_id: str | None = None, trace_id: str | None = None
    ) -> list[Analysis]:
        """An agent's analyses that have not started or are worth retrying: all, or those of one task or trace."""
        condition = f"run_id = ? AND agent = ? AND {rows.RUNNABLE} AND ? IN ('', task_id) AND ? IN ('', trace_id)"
        return list(self._select_analyses(condition, run_id, agent, task_id or "", trace_id or ""))

    def patterns(self, run_id: str) -> Analysis | None:
        """The analysis in which a model named the run's patterns."""
        condition = "run_id = ? AND subject = ? AND purpose = 'patterns'"
        return next(self._select_analyses(condition, run_id, rows.task_subject(None)), None)

    def find_analysis(self, analysis_id: str) -> Analysis | None:
        """An analysis by its whole id. None if it has been deleted or replaced."""
        found = self._database.query("SELECT * FROM analyses WHERE analysis_id = ?", analysis_id)
        return rows.analysis_from_row(found[0], self.root) if found else None

    def analysis(self, name: str) -> Analysis:
        """An analysis by its id, or by the start of its id."""
        found = self._database.query("SELECT * FROM analyses WHERE analysis_id BETWEEN ?1 AND ?1 || '~' LIMIT 2", name)
        if len(found) != 1 or not name:
            problem = "Several analyses match" if found else "There is no analysis"
            raise SetupError(f"{problem} {name!r}. `traceqa results` lists their ids.")
        return rows.analysis_from_row(found[0], self.root)

    def _select_analyses(self, condition: str, *values: str) -> Iterator[Analysis]:
        """In the order in which they were planned, with only a few hundred in memory at a time."""
        yield from self._analysis_rows(self._database, condition, *values)

    def _analysis_rows(self, database: Database, condition: str, *values: str) -> StoredRows[Analysis]:
        return StoredRows(database, "analyses", partial(rows.analysis_from_row, root=self.root), condition, *values)


def _with_reviews(
    run: RunInfo, analyses: Sequence[Analysis], traces: Sequence[TraceRecord], reviews: ReviewTable
) -> StoredRun:
    holding = reviews.holding(analyses, traces)
    return StoredRun(run, analyses, traces, holding, reviews.standing_misses(analyses, traces))


def _results_condition(run_id: str, agents: Sequence[str] | None) -> list[str]:
    """The condition on a run's results, followed by its values."""
    condition = "run_id = ? AND purpose = 'result'"
    if agents is None:
        return [condition, run_id]
    return [f"{condition} AND agent IN ({placeholders(len(agents))})", run_id, *agents]


def _redact(run: RunInfo, settings: Redaction) -> None:
    """Replace the secrets in a run's paths, links and messages."""
    # Redaction is slow to import, and the commands that only read the store never need it.
    from traceqa.workspace.cleaning import rewritten
    from traceqa.workspace.redaction import redact_text

    untouched = {"run_id", "name", "state"}
    if run.taskset:
        untouched |= {"taskset", "sources"}  # A taskset needs these to be opened again.
    for name in RunInfo.model_fields.keys() - untouched:
        value = getattr(run, name)
        redacted = rewritten(value, lambda text, _: redact_text(text, settings))
        if redacted != value:
            setattr(run, name, redacted)
