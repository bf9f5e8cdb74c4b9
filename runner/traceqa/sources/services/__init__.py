"""Services from which traces are fetched. They are imported on first use, since they need an HTTP client."""

import re

from traceqa.core.settings import Settings
from traceqa.core.trace import Trace
from traceqa.sources.source import Source

_SERVICE = re.compile(r"(hud|phoenix|mlflow|langfuse):|https?://([\w-]+\.)*hud\.(ai|so)/")


def is_service(reference: str | Trace) -> bool:
    return isinstance(reference, str) and _SERVICE.match(reference) is not None


def open_service(reference: str, settings: Settings) -> Source:
    from traceqa.sources.services.hud import HudSource
    from traceqa.sources.services.langfuse import LangfuseSource
    from traceqa.sources.services.mlflow import MlflowSource
    from traceqa.sources.services.phoenix import PhoenixSource

    match reference.partition(":")[0]:
        case "phoenix":
            return PhoenixSource(reference, settings)
        case "mlflow":
            return MlflowSource(reference, settings)
        case "langfuse":
            return LangfuseSource(reference, settings)
    return HudSource(reference, settings)
