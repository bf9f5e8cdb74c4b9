"""The record of one trace's replay."""

from typing import Literal

from pydantic import BaseModel, Field

ReplayState = Literal["reproduced", "diverged", "unsupported", "error"]


class Replay(BaseModel, frozen=True):
    """What a trial's recorded actions earned when they were run again. Its text is redacted."""

    trace_id: str
    task_id: str | None
    state: ReplayState
    reward: float | None  # The recorded one.
    replayed_reward: float | None = None
    reward_without: float | None = None
    detail: str = ""
    unenforced_limits: tuple[str, ...] = Field((), exclude=True)  # A row names them in its detail.
