"""The `traceqa serve` command, which starts the web app."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from traceqa.cli import options as o
from traceqa.core.errors import SetupError

if TYPE_CHECKING:
    from traceqa.core.settings import Settings


def serve(
    context: Context,
    sources: Annotated[o.Texts, Argument(metavar="SOURCE", help="Make these a taskset, and follow them.")] = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="The taskset's name. Default: its first source's.")] = None,
    agent: Annotated[o.Texts, Option("--agent", "-a", metavar="FILE.py:NAME", help="Offer this agent too.")] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Beyond loopback, a token is demanded.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 8000,
    token: Annotated[str | None, Option(metavar="TEXT", envvar="TRACEQA_TOKEN", help="Demand this token.")] = None,
    allow_host: Annotated[o.Texts, Option(metavar="NAME", help="A host name by which it may be reached.")] = None,
    model: o.Model = None,
    verify: o.Verify = None,
    jobs: o.Jobs = None,
    max_cost: o.MaxCost = None,
    exclude: o.Exclude = None,
    tasks: o.Tasks = None,
    store: o.StoreFolder = None,
) -> None:
    """Open the store in a browser, with QA agents as columns."""
    from traceqa.runs.request import RunRequest
    from traceqa.runs.taskset import define_taskset
    from traceqa.store.store import Store
    from traceqa.web import server
    from traceqa.web.state import AppState

    settings = o.settings_from(context)
    _warn_of_unusable_models(settings)
    request = RunRequest(sources=sources or (), agents=agent or ())
    with server.listen(host, port) as listener, Store(settings.store, create=True) as opened, opened.in_use():
        if opened.is_live("web"):
            raise SetupError("Another `traceqa serve` is using this store. Stop it, or choose another --store.")
        with opened.working_on("web"):
            if request.sources:
                define_taskset(opened, name, request, settings)
            state = AppState(opened, settings, request)
            server.serve(state, listener, token, hosts=[host, *(allow_host or ())], announce=_print_address)


def _warn_of_unusable_models(settings: "Settings") -> None:
    """Name a missing extra or key now, and not at the first click. Stored verdicts can be read without either."""
    from traceqa.cli.output import say
    from traceqa.models import providers

    first = settings.default_model
    needed = {providers.provider_of(model, settings) for model in (first, settings.second_model(first)) if model}
    for provider in sorted(needed - {"anthropic"}):  # Its SDK is always installed, and is slow to import.
        try:
            providers.connect(provider, settings).close()
        except SetupError as error:
            say(f"{error} Until then, that model cannot run.", "yellow")


def _print_address(url: str) -> None:
    print(f"Open {url}", flush=True)
