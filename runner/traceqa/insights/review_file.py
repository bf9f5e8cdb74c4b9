"""A file of reviews, to be committed: JSON Lines, in an order that keeps its diffs small."""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from traceqa.core.errors import SetupError
from traceqa.core.review import Review


def read_reviews(path: Path) -> list[Review]:
    """Every review in the file. One line that is not a review makes the whole file an error."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    reviews = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            reviews.append(Review.model_validate_json(line))
        except ValidationError as error:
            raise SetupError(
                f"Line {number} of {path} is not a review: {_problem(line, error)}. Nothing was changed. "
                "The file must be JSON Lines, as `traceqa reviews --export` writes it."
            ) from None
    return reviews


def _problem(line: str, error: ValidationError) -> str:
    if line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        return "it marks a merge conflict. Keep the lines of both sides, and delete the markers"
    first = error.errors()[0]
    if not first["loc"]:
        return "it is not one JSON object"
    return f"{first['loc'][0]}: {first['msg']}"


def reviews_text(reviews: Iterable[Review]) -> str:
    ordered = sorted(reviews, key=lambda review: (review.task_id or "", review.trace_id or "", review.review_id))
    return "".join(f"{review.model_dump_json(exclude_none=True)}\n" for review in ordered)


def write_reviews(path: Path, reviews: Iterable[Review]) -> None:
    """The file is replaced whole, or not at all."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(reviews_text(reviews), encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from error
