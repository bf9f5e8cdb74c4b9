"""The commands that analyse traces: `run` and `ask`."""

from typing import Annotated

from typer import Argument, Context, Exit, Option

from traceqa.cli import options as o
from traceqa.cli.option_groups import GateOptions, ModelOptions, ProofOptions, RunOptions, with_option_groups


@with_option_groups
def run(
    *,
    context: Context,
    sources: o.Sources,
    agent: Annotated[
        o.Texts,
        Option("--agent", "-a", metavar="NAME", help="A name, FILE.toml or FILE.py:NAME. Default: the standard four."),
    ] = None,
    query: Annotated[str | None, Option(metavar="TEXT", help="What the agents should focus on.")] = None,
    models: ModelOptions,
    options: RunOptions,
    proof: ProofOptions,
    gate: GateOptions,
) -> None:
    """Analyse traces. Running it again resumes, and pays only for what is new."""
    from traceqa.cli.running import RunCommand

    raise Exit(RunCommand(sources, agent or (), query, models, options, gate, proof).execute(context.obj))


@with_option_groups
def ask(
    *,
    context: Context,
    question: Annotated[str, Argument(metavar="QUESTION", help="Any question about a trace, in quotes.")],
    sources: o.Sources,
    model: o.Model = None,
    options: RunOptions,
) -> None:
    """Put one free question to each trace."""
    from traceqa.cli.running import RunCommand

    command = RunCommand(sources, ["ask"], question, ModelOptions(model), options, GateOptions(), ProofOptions())
    raise Exit(command.execute(context.obj))
