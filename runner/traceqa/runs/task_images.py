"""Removing the task images that a store no longer uses."""

from collections.abc import Sequence
from http import HTTPStatus

from docker.errors import APIError

from traceqa.core.errors import SetupError
from traceqa.core.logs import log
from traceqa.core.settings import Settings
from traceqa.core.text import count
from traceqa.replay.images import is_task_image
from traceqa.sandbox.engine import ENGINE_ERRORS, Engine, describe_error
from traceqa.store.store import Store


def remove_task_images(store: Store, names: Sequence[str], settings: Settings) -> list[str]:
    """Returns those that were removed. One that a container uses, or that is out of reach, waits for the next time."""
    removed = []
    try:
        with Engine(settings).connect() as api:
            # A store may have come from anywhere, and must not be able to name the user's other images.
            for name in filter(is_task_image, names):
                try:
                    api.remove_image(name)
                    removed.append(name)
                except APIError as error:
                    if error.status_code != HTTPStatus.NOT_FOUND:
                        log.warning(f"The image {name} stays: {describe_error(error)}")
                        continue
                store.replays.forget_image(name)
    except (SetupError, *ENGINE_ERRORS) as error:
        log.warning(f"Up to {count(len(names), 'unused task image')} could not be removed. {error}")
    return removed
