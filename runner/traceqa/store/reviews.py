"""People's reviews, which belong to a trace's content, and their labels, which belong to one run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from traceqa.core.content import task_digest
from traceqa.core.records import Analysis, LabelRecord, TraceRecord
from traceqa.core.review import Review, deciding_review, query_digest
from traceqa.store.database import Database
from traceqa.store.rows import trace_from_row

_CONTENT_DIGEST = "json_extract(reviews.record, '$.content_digest')"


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

    def delete_all(self) -> None:
        self._database.query("DELETE FROM reviews")

    def content_digest(self, analysis: Analysis) -> str | None:
        """The digest of an analysis's trace or task. None if it was not read, or was stored before digests were."""
        if analysis.trace_id is None:
            condition, name = "task_id = ?", analysis.task_id
        else:
            condition, name = "trace_id = ?", analysis.trace_id
        rows = self._database.query(f"SELECT * FROM traces WHERE run_id = ? AND {condition}", analysis.run_id, name)
        return ContentDigests(map(trace_from_row, rows)).of(analysis)

    def of_subject(self, analysis: Analysis) -> list[Review]:
        """Every review of this agent's answers to this question on this content, withdrawn or not."""
        sql = f"SELECT record FROM reviews WHERE {_CONTENT_DIGEST} = ?"
        reviews = map(Review.model_validate_json, self._database.column(sql, self.content_digest(analysis)))
        question = (analysis.agent, query_digest(analysis.query))
        return [review for review in reviews if (review.agent, review.query_digest) == question]

    def of(self, analysis: Analysis) -> Review | None:
        """The review that changes this result."""
        return deciding_review(analysis, self.of_subject(analysis))

    def holding(self, analyses: Iterable[Analysis], traces: Sequence[TraceRecord]) -> dict[str, Review]:
        """Like `of`, for all of a run at once. The keys are the ids of the analyses."""
        holding = {}
        for analysis, reviews in self._with_reviews(analyses, traces):
            deciding = deciding_review(analysis, reviews)
            if deciding:
                holding[analysis.analysis_id] = deciding
        return holding

    def standing_misses(self, analyses: Iterable[Analysis], traces: Sequence[TraceRecord]) -> dict[str, Review]:
        """The misses that change no result, because the analyst has since flagged the content or failed to judge it."""
        standing = {}
        for analysis, reviews in self._with_reviews(analyses, traces):
            miss = next((review for review in reviews if review.decision == "missed"), None)
            if miss and analysis.outcome != "skipped" and not deciding_review(analysis, reviews):
                standing[analysis.analysis_id] = miss
        return standing

    def misses_by_trace(self, traces: Sequence[TraceRecord]) -> dict[str, list[Review]]:
        """The misses that were marked on each trace's content or on its task's, under whichever agent."""
        by_content: dict[str | None, list[Review]] = defaultdict(list)
        for review in self.all():
            if review.decision == "missed":
                by_content[review.content_digest].append(review)
        digests = ContentDigests(traces)
        of_tasks = {task_id: by_content[digests.of_task(task_id)] for task_id in {trace.task_id for trace in traces}}
        return {trace.trace_id: by_content[trace.content_digest] + of_tasks[trace.task_id] for trace in traces}

    def _with_reviews(
        self, analyses: Iterable[Analysis], traces: Sequence[TraceRecord]
    ) -> Iterator[tuple[Analysis, list[Review]]]:
        by_subject: dict[tuple[str, str | None, str | None], list[Review]] = defaultdict(list)
        for review in self.all():
            by_subject[review.agent, review.query_digest, review.content_digest].append(review)
        if not by_subject:
            return
        digests = ContentDigests(traces)
        for analysis in analyses:
            yield analysis, by_subject.get((analysis.agent, query_digest(analysis.query), digests.of(analysis)), [])

    # Labels

    def plain_labels(self, *, run_id: str | None = None, agent: str | None = None) -> list[LabelRecord]:
        """The labels that were given without a reason: all, or those of one run or one agent."""
        rows = self._database.query(
            """SELECT run_id, agent, id, target FROM labels
            WHERE run_id = coalesce(?, run_id) AND agent = coalesce(?, agent) ORDER BY rowid""",
            run_id,
            agent,
        )
        return [LabelRecord(row["agent"], row["id"], bool(row["target"]), row["run_id"]) for row in rows]

    def labels(self, *, run_id: str | None = None, agent: str | None = None) -> list[LabelRecord]:
        """The plain labels, and one for each result on content that has a review, in whichever run."""
        plain = self.plain_labels(run_id=run_id, agent=agent)
        labels = {(label.run_id, label.agent, label.subject_id): label for label in plain}
        for analysis in self._possibly_reviewed(run_id, agent):
            subject_id = analysis.trace_id or analysis.task_id or ""
            key = (analysis.run_id, analysis.agent, subject_id)
            reviews = self.of_subject(analysis)
            review = deciding_review(analysis, reviews)
            if not review and key not in labels:
                review = _latest_that_labels(analysis, reviews)
            if review:
                labels[key] = LabelRecord(analysis.agent, subject_id, review.decision == "missed", analysis.run_id)
        return list(labels.values())

    def save_label(self, analysis: Analysis, should_flag: bool) -> None:
        self._database.upsert("labels", "run_id, agent, id", {**_label_key(analysis), "target": should_flag})

    def delete_label(self, analysis: Analysis) -> None:
        self._database.query(
            "DELETE FROM labels WHERE run_id = :run_id AND agent = :agent AND id = :id", **_label_key(analysis)
        )

    def _possibly_reviewed(self, run_id: str | None, agent: str | None) -> Iterator[Analysis]:
        """The results on traces that have some review, and on tasks that have one under their name."""
        records = self._database.column(
            f"""SELECT record FROM analyses
            WHERE run_id = coalesce(?, run_id) AND agent = coalesce(?, agent) AND purpose = 'result'
            AND (run_id, subject) IN (
                SELECT run_id, 'trace ' || trace_id FROM traces
                WHERE content_digest IN (SELECT {_CONTENT_DIGEST} FROM reviews)
                UNION SELECT run_id, 'task ' || json_extract(reviews.record, '$.task_id') FROM runs, reviews
                WHERE json_extract(reviews.record, '$.trace_id') IS NULL
            ) ORDER BY rowid""",
            run_id,
            agent,
        )
        return map(Analysis.model_validate_json, records)


class ContentDigests:
    """The digests of what some traces hold, and of their tasks. A task's is right only if all its traces are given."""

    def __init__(self, traces: Iterable[TraceRecord]) -> None:
        self._of_traces: dict[str, str | None] = {}
        self._by_task: dict[str | None, list[str | None]] = defaultdict(list)
        for trace in traces:
            self._of_traces[trace.trace_id] = trace.content_digest
            if trace.was_read:
                self._by_task[trace.task_id].append(trace.content_digest)

    def of(self, analysis: Analysis) -> str | None:
        if analysis.trace_id is not None:
            return self._of_traces.get(analysis.trace_id)
        return self.of_task(analysis.task_id)

    def of_task(self, task_id: str | None) -> str | None:
        of_traces = self._by_task[task_id]
        digests = [digest for digest in of_traces if digest]
        if not task_id or not digests or len(digests) < len(of_traces):
            return None
        return task_digest(task_id, digests)


def _latest_that_labels(analysis: Analysis, reviews: Sequence[Review]) -> Review | None:
    """To overrule one finding says nothing about another finding on the same content."""
    decisions = ("missed",) if analysis.is_finding else ("missed", "overruled")
    relevant = [review for review in reviews if review.decision in decisions]
    return max(relevant, key=lambda review: review.reviewed, default=None)


def _label_key(analysis: Analysis) -> dict[str, str | None]:
    return {"run_id": analysis.run_id, "agent": analysis.agent, "id": analysis.trace_id or analysis.task_id}
