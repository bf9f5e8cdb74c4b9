"""Typed groups of options. A command takes a group as one parameter, and Typer sees each of its fields as a flag."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Any

from traceqa.cli import options as o
from traceqa.replay.options import TaskOptions

if TYPE_CHECKING:
    from traceqa.core.settings import Settings
    from traceqa.sources.trace_filter import TraceFilter


@dataclass(frozen=True)
class ModelOptions:
    """Which model is the analyst, and which gives a second opinion."""

    model: o.Model = None
    verify: o.Verify = None
    verify_model: o.VerifyModel = None


@dataclass(frozen=True)
class LimitOptions:
    """How much a run may do at once, and in all."""

    jobs: o.Jobs = None
    max_cost: o.MaxCost = None
    max_turns: o.MaxTurns = None


@dataclass(frozen=True)
class FilterOptions:
    """Which of the sources' traces to take."""

    task: o.Task = None
    status: o.Status = None
    reward: o.Reward = None
    where: o.Where = None
    limit: o.Limit = None
    shuffle: o.Shuffle = None

    def trace_filter(self) -> "TraceFilter":
        from traceqa.sources.trace_filter import TraceFilter

        statuses: list[str] = []
        for listed in self.status or ():
            statuses.extend(status.strip() for status in listed.split(","))
        return TraceFilter(
            task=tuple(self.task or ()),
            status=tuple(statuses),
            reward=tuple(self.reward or ()),
            where=tuple(self.where or ()),
            shuffle=self.shuffle,
            limit=self.limit,
        )


@dataclass(frozen=True)
class InputOptions:
    """How traces are read, and what the analyst sees of them."""

    data: o.Data = None
    exclude: o.Exclude = None
    input_format: o.InputFormat = None
    column: o.Column = None
    score: o.Score = None
    tasks: o.Tasks = None
    hud_source: o.HudSource = None
    full_marks: o.FullMarks = None
    redact: o.Redact = None


@dataclass(frozen=True)
class TaskContainerOptions:
    """How the commands that run tasks build and connect their containers."""

    task_base: o.TaskBase = None
    task_network: o.TaskNetwork = False

    def task_options(self) -> TaskOptions:
        return TaskOptions(base=self.task_base, network=self.task_network)


@dataclass(frozen=True)
class ProofOptions:
    """Whether `run` also runs the traces' tasks, and how."""

    replay: o.WithReplay = False
    containers: TaskContainerOptions = TaskContainerOptions()


@dataclass(frozen=True)
class RunOptions:
    """The options that `run` and `ask` share."""

    name: o.Name = None
    limits: LimitOptions = LimitOptions()
    force: o.Force = False
    dry_run: o.DryRun = False
    watch: o.Watch = False
    filters: FilterOptions = FilterOptions()
    inputs: InputOptions = InputOptions()
    runtime: o.Runtime = None
    cluster: o.Cluster = None
    insecure_cluster: o.InsecureCluster = False
    store: o.StoreFolder = None
    json: o.Json = False

    def settings(self, models: ModelOptions) -> "Settings":
        flags = asdict(models) | asdict(self.limits) | asdict(self.inputs)
        return o.settings_with(flags | {"runtime": self.runtime, "store": self.store})


@dataclass(frozen=True)
class GateOptions:
    """Whether a run ends with the gate, and the files that the gate reads and writes."""

    gate: o.Gate = False
    policy: o.Policy = None
    baseline: o.Baseline = None
    waivers: o.Waivers = None
    junit: o.Junit = None
    markdown: o.Markdown = None
    html: o.Html = None

    @property
    def is_requested(self) -> bool:
        """Each of the options implies --gate, even if it is empty, as an unset variable in CI makes it."""
        return self != GateOptions()


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take dataclasses of options. Typer reads flags from a signature, and has no groups of its own."""

    @wraps(command)
    def call_with_groups(**flags: Any) -> None:
        _call(command, flags)

    parameters = list(_flat_parameters(command))
    call_with_groups.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_with_groups


def _flat_parameters(target: Callable[..., Any]) -> Iterator[Parameter]:
    """The parameters of a command or group, with each group among them replaced by its own."""
    for parameter in signature(target).parameters.values():
        annotation: Any = parameter.annotation
        if is_dataclass(parameter.annotation):
            yield from _flat_parameters(annotation)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def _call(target: Callable[..., Any], flags: Mapping[str, Any]) -> Any:
    """Call a command, or build a group, from the flat values that Typer parsed."""
    arguments = {}
    for name, parameter in signature(target).parameters.items():
        annotation: Any = parameter.annotation
        if is_dataclass(parameter.annotation):
            arguments[name] = _call(annotation, flags)
        else:
            arguments[name] = flags[name]
    return target(**arguments)
