"""`traceqa doctor`: is this machine ready for a run? Of the models, it calls only those on OpenAI's APIs."""

import os
from collections.abc import Iterator

from traceqa.agents.catalog import catalog
from traceqa.core.errors import TraceqaError
from traceqa.core.settings import Settings
from traceqa.core.store_location import STORE_MARKER
from traceqa.core.text import count
from traceqa.core.trace import Step, Trace
from traceqa.insights.gate import Gate
from traceqa.models import providers
from traceqa.models.prices import price_of
from traceqa.models.properties import properties_of
from traceqa.runs.model_check import ask_for_a_tool_call
from traceqa.sandbox.engine import Engine
from traceqa.sandbox.image import image_tag
from traceqa.sandbox.lockdown import Diagnostic, inspect_lockdown
from traceqa.sandbox.terminal import scratch_sandbox
from traceqa.store.store import Store


def diagnose(settings: Settings) -> Iterator[Diagnostic]:
    """A part that cannot be examined is one failed diagnostic, and the other parts are still examined."""
    parts = {
        "model": _model,
        "second model": _second_model,
        "HUD": _hud,
        "project": _project,
        "store": _store,
        "engine": _sandbox,
    }
    for name, examine in parts.items():
        try:
            yield from examine(settings)
        except TraceqaError as error:
            yield Diagnostic(name, ok=False, detail=str(error))


def _model(settings: Settings) -> Iterator[Diagnostic]:
    model = settings.default_model
    if properties_of(model).is_local:
        detail = "rules" if settings.model else "rules, since ANTHROPIC_API_KEY is not set"
    else:
        detail = _examine_model(model, settings)
    yield Diagnostic("model", ok=True, detail=detail)


def _second_model(settings: Settings) -> Iterator[Diagnostic]:
    model = settings.second_model(settings.default_model)
    if model and model != settings.default_model:
        yield Diagnostic("second model", ok=True, detail=_examine_model(model, settings))


def _examine_model(model: str, settings: Settings) -> str:
    """What was seen of the model. Raises a TraceqaError if a run could not use it."""
    description = f"{model} through {providers.endpoint(model, settings)}"
    if not price_of(model, settings):
        description += ", price unknown"
    provider = providers.provider_of(model, settings)
    if provider not in (providers.OPENAI_RESPONSES, providers.OPENAI_CHAT):
        providers.connect(provider, settings).close()  # This fails on a missing key or package.
        return f"{description}; not called"
    if ask_for_a_tool_call(model, settings).usage:
        return f"{description}; it called a tool"
    return f"{description}; it called a tool, but reports no usage"


def _hud(settings: Settings) -> Iterator[Diagnostic]:
    hud_key = "a key is set; not called" if settings.hud_api_key else "no key, so only public traces"
    yield Diagnostic("HUD", ok=True, detail=hud_key)


def _project(settings: Settings) -> Iterator[Diagnostic]:
    Gate.load(settings)  # This fails on an invalid policy.
    agents = count(len(catalog(settings)), "agent")
    yield Diagnostic("project", ok=True, detail=f"{agents}, and a valid policy")


def _store(settings: Settings) -> Iterator[Diagnostic]:
    root = settings.store.expanduser().resolve()
    if (root / STORE_MARKER).exists():
        with Store(root) as store:
            state = store.check_integrity()
        yield Diagnostic("store", ok=state == "ok", detail=f"{root}: {state}")
        return
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        yield Diagnostic("store", ok=True, detail=f"{root} will be created")
    else:
        yield Diagnostic("store", ok=False, detail=f"{root} cannot be created")


def _sandbox(settings: Settings) -> Iterator[Diagnostic]:
    engine = Engine(settings)
    yield Diagnostic("engine", ok=True, detail=engine.description)
    trace = Trace("doctor", "messages", steps=[Step("user", "A test.")])
    with scratch_sandbox(engine, trace, settings) as sandbox:
        yield Diagnostic("image", ok=True, detail=image_tag())
        delivery = "mounted" if engine.shares_files else "copied to the engine"
        yield Diagnostic("workspace", ok=True, detail=f"{delivery}, and the same inside")
        yield from inspect_lockdown(sandbox, settings.sandbox)
