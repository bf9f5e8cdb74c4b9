"""People's reviews, which belong to a trace's content, and their labels, which belong to one run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from traceqa.core.content import task_digest
from traceqa.core.records import Analysis, ReviewRecord, TraceRecord
from traceqa.core.result import JUDGED
from traceqa.core.review import Review, query_digest
from traceqa.store.database import Database


class ContentDigests:
    """The digests of what some traces hold, and of their tasks. A task's is right only if all its traces are given."""

    def __init__(self, traces: Iterable[TraceRecord]) -> None:
        self._of_traces: dict[str, str | None] = {}
        self._traces_by_task: dict[str | None, list[TraceRecord]] = defaultdict(list)
        for trace in traces:
            self._of_traces[trace.trace_id] = trace.content_digest
            self._traces_by_task[trace.task_id].append(trace)

    def of(self, analysis: Analysis) -> str | None:
        """None if its trace was not read, or was stored before digests were kept."""
        if analysis.trace_id is not None:
            return self._of_traces.get(analysis.trace_id)
        traces = [trace for trace in self._traces_by_task[analysis.task_id] if trace.was_read]
        digests = [trace.content_digest for trace in traces if trace.content_digest]
        if not analysis.task_id or not digests or len(digests) < len(traces):
            return None
        return task_digest(analysis.task_id, digests)


class ReviewTable:
    """Reviews and labels. A label has no reason, and only says what a verdict should have been."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Reviews

    def all(self) -> list[Review]:
        """Those that were withdrawn too."""
        records = self._database.column("SELECT record FROM reviews ORDER BY rowid")
        return [Review.model_validate_json(record) for record in records]

    def save(self, review: Review) -> None:
        """Replaces the review with the same id."""
        row = {"review_id": review.review_id, "record": review.model_dump_json()}
        self._database.upsert("reviews", "review_id", row)

    def holding(self, analyses: Iterable[Analysis], traces: Sequence[TraceRecord]) -> dict[str, Review]:
        """The review that changes each of these results, by the id of its analysis."""
        by_subject: dict[tuple[str, str | None, str | None], list[Review]] = defaultdict(list)
        for review in self.all():
            if review.decision != "withdrawn":
                by_subject[review.agent, review.query_digest, review.content_digest].append(review)
        if not by_subject:
            return {}
        digests = ContentDigests(traces)
        holding = {}
        for analysis in analyses:
            reviews = by_subject.get((analysis.agent, query_digest(analysis.query), digests.of(analysis)), [])
            deciding = _deciding_review(analysis, reviews)
            if deciding:
                holding[analysis.analysis_id] = deciding
        return holding

    # Labels

    def labels(self, *, run_id: str | None = None, agent: str | None = None) -> list[ReviewRecord]:
        """The labels of one run, of one agent or of both. A review labels its content in each run that judged it."""
        labels = {}
        rows = self._database.query(
            """SELECT run_id, agent, id, target FROM labels
            WHERE run_id = coalesce(?, run_id) AND agent = coalesce(?, agent) ORDER BY rowid""",
            run_id,
            agent,
        )
        for row in rows:
            label = ReviewRecord(row["agent"], row["id"], bool(row["target"]), row["run_id"])
            labels[label.run_id, label.agent, label.subject_id] = label
        for label in self._labels_from_reviews(run_id, agent):
            labels[label.run_id, label.agent, label.subject_id] = label
        return list(labels.values())

    def save_label(self, analysis: Analysis, should_flag: bool) -> None:
        self._database.upsert("labels", "run_id, agent, id", {**_label_key(analysis), "target": should_flag})

    def delete_label(self, analysis: Analysis) -> None:
        self._database.query(
            "DELETE FROM labels WHERE run_id = :run_id AND agent = :agent AND id = :id", **_label_key(analysis)
        )

    def _labels_from_reviews(self, run_id: str | None, agent: str | None) -> list[ReviewRecord]:
        """Where several reviews label one result, the latest comes last."""
        labels = []
        for review in sorted(self.all(), key=lambda review: review.reviewed):
            if review.decision == "withdrawn" or agent not in (None, review.agent):
                continue
            rows = self._database.query(
                """SELECT traces.run_id, traces.trace_id, json_extract(record, '$.query') AS query
                FROM traces CROSS JOIN analyses
                ON analyses.run_id = traces.run_id AND subject = 'trace ' || traces.trace_id AND agent = ?
                WHERE content_digest = ? AND traces.run_id = coalesce(?, traces.run_id)""",
                review.agent,
                review.content_digest,
                run_id,
            )
            for row in rows:
                if query_digest(row["query"]) == review.query_digest:
                    is_a_miss = review.decision == "missed"
                    labels.append(ReviewRecord(review.agent, row["trace_id"], is_a_miss, row["run_id"]))
        return labels


def _deciding_review(analysis: Analysis, reviews: Sequence[Review]) -> Review | None:
    """Of the reviews of an analysis's subject, the one that changes its outcome."""
    if analysis.outcome not in JUDGED or analysis.state != "done":
        return None
    miss = next((review for review in reviews if review.decision == "missed"), None)
    if analysis.outcome != "flagged":
        return miss
    for review in reviews:
        if review.decision == "overruled" and review.covers(analysis):
            # Whoever has since marked a miss says that this content should be flagged after all.
            is_outdated = miss is not None and miss.reviewed >= review.reviewed
            return None if is_outdated else review
    return None


def _label_key(analysis: Analysis) -> dict[str, str | None]:
    return {"run_id": analysis.run_id, "agent": analysis.agent, "id": analysis.trace_id or analysis.task_id}
