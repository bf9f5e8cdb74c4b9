"""A trace as the analyst may see it: only the data asked for, and no hidden characters."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import fields, replace
from typing import Any

from traceqa.trace import ALL_DATA, Call, Data, Step, Trace

Rewrite = Callable[[str, str], str]  # Takes a text and the name that it stands under.


def select(trace: Trace, data: Collection[Data]) -> Trace:
    left_out = [name for name in ALL_DATA if name not in data]
    if not left_out:
        return trace
    trace = replace(trace, gaps=[*trace.gaps, f"Left out at the user's request: {', '.join(left_out)}."])
    if "screenshots" in left_out:
        trace.steps = [replace(step, images=[]) for step in trace.steps]
        trace.gaps = [gap for gap in trace.gaps if not gap.startswith("An image at step")]
    if "trajectory" in left_out:
        trace.steps = [Step(step.role, images=step.images) for step in trace.steps] if trace.screenshots else []
        trace.raw, trace.file_changes = None, ""
    if "environment" in left_out:
        trace.environment_logs = ""
    if "worker" in left_out:
        trace.worker_logs = ""
    return trace


def rewritten(value: Any, rewrite: Rewrite, name: str = "") -> Any:
    """A copy of a trace, or of any part of one, with every text rewritten. No field can be forgotten."""
    if isinstance(value, str):
        return rewrite(value, name)
    if isinstance(value, dict):
        return {rewrite(key, ""): rewritten(item, rewrite, _name(key, value)) for key, item in value.items()}
    if isinstance(value, list):
        return [rewritten(item, rewrite, name) for item in value]
    if isinstance(value, Trace | Step | Call):
        return type(value)(*(rewritten(getattr(value, field.name), rewrite) for field in fields(value)))
    return value


def texts_in(trace: Trace) -> dict[str, dict[str, None]]:
    """Each text that `rewritten` would meet, once, with the names that it stands under."""
    texts: dict[str, dict[str, None]] = defaultdict(dict)

    def visit(value: Any, name: str) -> None:
        if isinstance(value, str):
            texts[value][name] = None
        elif isinstance(value, dict):
            for key, item in value.items():
                texts[key][""] = None
                visit(item, _name(key, value))
        elif isinstance(value, list):
            for item in value:
                visit(item, name)
        elif isinstance(value, (Trace, Step, Call)):
            for field in value.__slots__:
                if item := getattr(value, field):
                    visit(item, "")

    visit(trace, "")
    return texts


def _name(key: str, holder: dict[str, Any]) -> str:
    """In {"name": "API_KEY", "value": "..."}, the value stands under API_KEY."""
    return str(holder.get("name") or holder.get("key")) if key == "value" else key
