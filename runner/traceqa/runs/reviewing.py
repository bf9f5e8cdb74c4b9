"""Making, withdrawing, exporting and importing reviews."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from traceqa.core.errors import SetupError
from traceqa.core.records import Analysis, now
from traceqa.core.result import JUDGED
from traceqa.core.review import Review, query_digest, rewarded_of, severity_of
from traceqa.core.settings import Redaction, Settings
from traceqa.core.text import visible
from traceqa.insights.review_file import read_reviews, write_reviews
from traceqa.store.store import Store
from traceqa.workspace.redaction import redact_text

MAX_REASON_CHARACTERS = 2000


def decide(
    store: Store, name: str, redaction: Redaction, *, overrule: str | None, missed: str | None, withdraw: bool
) -> Review:
    """Do one of the three to the analysis with this id. To withdraw, `name` may also be a review's id."""
    if [overrule is not None, missed is not None, withdraw].count(True) != 1:
        raise SetupError("Choose exactly one of overrule, missed and withdraw. The first two take the reason.")
    if withdraw:
        return withdraw_review(store, _review_named(store, name))
    analysis = store.analysis(name)
    require_reviewable(store, analysis)
    if overrule is not None and analysis.outcome != "flagged":
        raise SetupError(f"{analysis.agent} did not flag {analysis.about}, so there is no finding to overrule.")
    if missed is not None and analysis.outcome == "flagged":
        raise SetupError(f"{analysis.agent} flagged {analysis.about}, so it is not a miss.")
    return dispute(store, analysis, overrule or missed or "", redaction)


def require_reviewable(store: Store, analysis: Analysis) -> None:
    if analysis.outcome not in JUDGED:
        raise SetupError(
            f"Only a verdict can be reviewed, and this result is {analysis.outcome} ({analysis.reason}). "
            "Have the trace judged again, or accept a finding with a waiver."
        )
    if not store.run(analysis.run_id).can_flag(analysis.agent):
        raise SetupError("Only a verdict of an agent that can flag a trace can be reviewed.")


def dispute(store: Store, analysis: Analysis, reason: str, redaction: Redaction) -> Review:
    """Overrule a finding, or mark any other verdict as a miss."""
    require_reviewable(store, analysis)
    if not any(character.isalnum() for character in reason):
        raise SetupError("A review needs a reason. Say in words why the verdict is wrong.")
    if len(reason) > MAX_REASON_CHARACTERS:
        raise SetupError(f"The reason is too long. Keep it to {MAX_REASON_CHARACTERS:,} characters.")
    content_digest = store.reviews.content_digest(analysis)
    if not content_digest:
        raise SetupError(
            "An earlier version of traceqa stored this run, and kept no digest of its traces for a review to hold to. "
            "Run the source again, and review the new result."
        )
    is_flagged = analysis.outcome == "flagged"
    with store.transaction():
        review = Review(
            agent=analysis.agent,
            task_id=analysis.task_id,
            trace_id=analysis.trace_id,
            decision="overruled" if is_flagged else "missed",
            reason=_safe(reason, redaction),
            kind=analysis.kind if is_flagged else None,
            severity=severity_of(analysis) if is_flagged else None,
            rewarded=rewarded_of(analysis) if is_flagged else None,
            reviewed=_later_than(store.reviews.of_subject(analysis)),
            content_digest=content_digest,
            query_digest=query_digest(analysis.query),
        )
        store.reviews.save(review)
        # The review labels the trace itself, and a label left beside it would outlast its withdrawal.
        store.reviews.delete_label(analysis)
    return review


def withdraw_review(store: Store, review: Review) -> Review:
    withdrawn = review.model_copy(update={"decision": "withdrawn", "reviewed": _later_than([review])})
    store.reviews.save(withdrawn)
    return withdrawn


def _review_named(store: Store, name: str) -> Review:
    for review in store.reviews.all():
        if review.review_id == name:
            return review
    try:
        found = store.reviews.of(store.analysis(name))
    except SetupError:
        found = None
    if not found:
        raise SetupError(f"{name!r} is neither a review nor a reviewed analysis. `traceqa reviews` lists the reviews.")
    return found


def _later_than(earlier: Iterable[Review]) -> datetime:
    """A decision must win over those that it replaces, even if they came from a machine whose clock is ahead."""
    return max([now(), *(review.reviewed + timedelta(microseconds=1) for review in earlier)])


def import_file(path: Path, settings: Settings, *, replace: bool = False) -> list[Review]:
    """Add a file's reviews to the store, which is made if need be. Returns those that changed it."""
    from_file = [redacted_review(review, settings.redact) for review in read_reviews(path)]
    with Store(settings.store, create=True) as store, store.transaction():
        if replace:
            store.reviews.delete_all()
        stored = set(store.reviews.all())
        changed = [review for review in _merged(stored, from_file) if review not in stored]
        for review in changed:
            store.reviews.save(review)
    return changed


def export_file(path: Path, settings: Settings) -> list[Review]:
    """Write the store's reviews to a file, keeping those that it already has. Returns all that it now holds."""
    with Store(settings.store) as store:
        stored = store.reviews.all()
    if path.exists() and not path.is_file():
        raise SetupError(f"{path} is not a file. Give the name of one, such as reviews.jsonl.")
    from_file = read_reviews(path) if path.exists() else []
    reviews = [redacted_review(review, settings.redact) for review in _merged(stored, from_file)]
    write_reviews(path, reviews)
    return reviews


def _merged(stored: Iterable[Review], from_file: Iterable[Review]) -> list[Review]:
    """Of two reviews with one id the later wins. At the same time the file's does, since it may have been edited."""
    latest: dict[str, Review] = {}
    for review in [*stored, *from_file]:
        earlier = latest.get(review.review_id)
        if not earlier or review.reviewed >= earlier.reviewed:
            latest[review.review_id] = review
    return list(latest.values())


def redacted_review(review: Review, redaction: Redaction) -> Review:
    texts = {"reason": review.reason, "trace_id": review.trace_id, "task_id": review.task_id}
    return review.model_copy(update={name: _safe(text, redaction) for name, text in texts.items() if text})


def _safe(text: str, redaction: Redaction) -> str:
    return visible(redact_text(text, redaction))
