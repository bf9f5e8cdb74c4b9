"""Reviewing verdicts in the browser, and downloading the reviews and the labels."""

import csv
import io
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import BaseModel

from traceqa.core.errors import SetupError
from traceqa.insights.review_file import reviews_text
from traceqa.insights.tables import guarded
from traceqa.runs.reviewing import dispute, redacted_review, require_reviewable, withdraw_review
from traceqa.web.state import App

router = APIRouter()


class ReviewForm(BaseModel, str_strip_whitespace=True, str_max_length=50_000):
    """A person's opinion of a verdict. With no reason it is a mere label. `none` withdraws it."""

    opinion: Literal["agree", "disagree", "none"]
    reason: str | None = None


@router.post("/analyses/{analysis_id}/review")
def review(app: App, analysis_id: str, form: ReviewForm) -> None:
    """A label is what the verdict should have been, so it still holds once the verdict has changed."""
    analysis = app.analysis(analysis_id)
    if form.reason is not None and form.opinion == "disagree":
        dispute(app.store, analysis, form.reason, app.settings.redact)
        return
    if form.reason:
        raise SetupError("A reason goes only with `disagree`, since no other opinion changes a result.")
    if form.opinion == "none":
        app.store.reviews.delete_label(analysis)
    else:
        require_reviewable(app.store, analysis)
        is_flagged = analysis.outcome == "flagged"
        app.store.reviews.save_label(analysis, is_flagged if form.opinion == "agree" else not is_flagged)
    earlier = app.store.reviews.of(analysis)
    if earlier and form.opinion != "disagree":
        withdraw_review(app.store, earlier)


@router.get("/reviews.jsonl")
def export(app: App) -> Response:
    text = reviews_text(redacted_review(stored, app.settings.redact) for stored in app.store.reviews.all())
    return Response(text, media_type="application/jsonl", headers={"content-disposition": "attachment"})


@router.get("/runs/{name}/labels.csv")
def labels(app: App, name: str) -> Response:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["id", "target", "agent"])
    for label in app.store.reviews.labels(run_id=app.run(name).run_id):
        writer.writerow([guarded(label.subject_id), "true" if label.should_flag else "false", guarded(label.agent)])
    return Response(text.getvalue(), media_type="text/csv", headers={"content-disposition": "attachment"})
