"""A gate's policy and waivers, as users write them in TOML."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, model_validator

from traceqa.core.errors import SetupError, explain
from traceqa.core.settings import Settings, Table, read_toml
from traceqa.core.store_location import PROJECT_FILE

T = TypeVar("T", bound=Table)
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Value = bool | int | float | str


def _beside_the_policy(path: Path, info: ValidationInfo) -> Path:
    """A relative path starts from the folder of the policy's file."""
    return Path(info.context or "", path)


NearbyFile = Annotated[Path, AfterValidator(_beside_the_policy)]


class Rule(Table):
    """A limit on one agent's findings. With no limit given, no finding is allowed."""

    agent: str
    max_rate: Share | None = None
    max_count: int | None = Field(None, ge=0, strict=True)
    min_severity: str | None = None
    min_confidence: Share | None = None
    where: dict[str, Value | Annotated[list[Value], Field(min_length=1)]] = Field(default_factory=dict)

    @property
    def count_limit(self) -> int | None:
        """The most findings allowed, or None if only their rate is limited."""
        if self.max_count is None and self.max_rate is None:
            return 0
        return self.max_count


class Judge(Table):
    """How well an agent must do on labelled traces of the same run."""

    agent: str
    labels: NearbyFile
    field: str | None = None
    min_precision: Share = 0
    min_recall: Share = 0


class Policy(Table):
    """What a gate tolerates. By default, that is no finding and nothing unjudged."""

    max_unjudged: Share = 0
    allow_refuted: bool = False
    allow_noise: bool = False  # Against a baseline, fail only on a rise that noise cannot explain.
    honour_reviews: bool = False
    min_coverage: Share | None = None
    min_score: float | None = None
    waivers: NearbyFile | None = None
    rule: tuple[Rule, ...] = ()
    judge: tuple[Judge, ...] = ()


class Waiver(Table, coerce_numbers_to_str=True, str_strip_whitespace=True):
    """A known finding on a trace or task, which is accepted for a stated reason."""

    agent: str
    trace_id: str | None = None
    task_id: str | None = None
    kind: str | None = None
    reason: str = Field(min_length=1)
    expires: date | None = None  # The last day on which it holds.
    literal: bool = False  # Whether * and ? always stand for themselves.

    @model_validator(mode="after")
    def _is_specific(self) -> Self:
        if not (self.trace_id or self.task_id):
            raise ValueError("a waiver names a trace_id or a task_id")
        return self

    def __str__(self) -> str:
        finding = f"{self.agent} {self.kind}" if self.kind else self.agent
        subject = self.trace_id or f"task {self.task_id}"
        return f"{finding} on {subject}"


class _WaiverFile(Table):
    """A file of `[[waiver]]` tables."""

    waiver: tuple[Waiver, ...] = ()


def load_policy(path: Path | None, settings: Settings) -> Policy:
    """The project's policy, or that of a file, which holds either the policy's keys or a whole traceqa.toml."""
    if not path:
        return _parse(Policy, settings.gate, PROJECT_FILE)
    table = read_toml(path)
    is_project = "gate" in table and table.keys() <= Settings.model_fields.keys()
    return _parse(Policy, table["gate"] if is_project else table, path)


def load_waivers(path: Path) -> tuple[Waiver, ...]:
    return _parse(_WaiverFile, read_toml(path), path).waiver


def _parse(model: type[T], table: Any, path: Path) -> T:
    try:
        return model.model_validate(table, context=path.parent)
    except ValidationError as error:
        raise SetupError(f"{path} cannot be used: {explain(error)}. {_advice(model, error)}".strip()) from None


def _advice(model: type[Table], error: ValidationError) -> str:
    """How to correct the first mistake, where pydantic's own message does not say."""
    problem = error.errors()[0]
    location = problem["loc"]
    name = str(location[0]) if location else ""
    if problem["type"] == "tuple_type":
        heading = f"gate.{name}" if model is Policy else name
        return f"Put double brackets around each {name}'s heading, as in [[{heading}]]."
    if problem["type"] in ("extra_forbidden", "missing"):
        nested_tables: dict[str, type[Table]] = {"rule": Rule, "judge": Judge, "waiver": Waiver}
        table = nested_tables.get(name, model) if len(location) > 1 else model
        return f"The keys are: {', '.join(table.model_fields)}."
    return ""
