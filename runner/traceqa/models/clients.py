"""The connections to providers that one machine's analyses share."""

import threading
from typing import Any

from traceqa.core.settings import Settings
from traceqa.models import providers
from traceqa.models.metering import Meter, MeteredModel
from traceqa.models.model import Model
from traceqa.models.rate_limit import RateLimitedModel, RateLimiter
from traceqa.models.retry import RetryingModel


class ModelClients:
    """Holds a client and a rate limiter for each provider, and builds each analysis's model from them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._clients: dict[str, providers.Client] = {}
        self._rate_limiters: dict[str, RateLimiter] = {}
        self._connecting = threading.Lock()

    def connect(self, name: str) -> None:
        """Raises SetupError unless the named model can be called. It sends no request."""
        provider = providers.provider_of(name, self._settings)
        with self._connecting:
            if provider not in self._clients:
                self._clients[provider] = providers.connect(provider, self._settings)
                self._rate_limiters[provider] = RateLimiter()

    def wait_while_connecting(self) -> None:
        """Lets another thread finish importing an SDK.

        An import gives up the GIL for each of thousands of files. Beside a busy thread it takes many times as long.
        """
        with self._connecting:
            pass

    def model(self, name: str, meter: Meter) -> Model:
        """A connected model for one analysis. Each retry waits for the rate limit, and then reserves money anew."""
        provider = providers.provider_of(name, self._settings)
        model = self._adapter(provider, name)
        model = MeteredModel(model, meter)
        model = RateLimitedModel(model, self._rate_limiters[provider])
        return RetryingModel(model)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _adapter(self, provider: str, name: str) -> Model:
        """Each adapter imports its SDK, so only the one that is needed is loaded."""
        client: Any = self._clients[provider]
        if provider == providers.OPENAI_RESPONSES:
            from traceqa.models.openai_responses import ResponsesModel

            return ResponsesModel(client, name)
        if provider == providers.OPENAI_CHAT:
            from traceqa.models.openai_chat import ChatModel

            return ChatModel(client, name, self._settings.openai_output_cap)
        from traceqa.models.anthropic import AnthropicModel

        return AnthropicModel(client, name)
