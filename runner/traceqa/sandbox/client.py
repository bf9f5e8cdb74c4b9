"""Clients of the engine: where it is, how it is reached, and which credentials it is sent."""

import os
import re
from typing import Any

import docker
from docker.auth import resolve_repository_name
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.context import ContextAPI
from docker.errors import InvalidConfigFile
from docker.transport import UnixHTTPAdapter
from docker.utils import kwargs_from_env

from traceqa.core.errors import SetupError
from traceqa.core.logs import log
from traceqa.core.text import one_line
from traceqa.sandbox.ssh import SshAdapter

_DEFAULT_SOCKET = "unix:///var/run/docker.sock"
_SOCKET_PREFIX = "http+docker://"  # docker-py gives this address to an engine that it reaches through a socket.


class EngineAddress:
    """An engine's address, from the setting, DOCKER_HOST or Docker's current context."""

    def __init__(self, docker_host: str | None) -> None:
        environment = dict(os.environ)
        if docker_host:
            environment["DOCKER_HOST"] = docker_host
        options: dict[str, Any] = dict(kwargs_from_env(environment=environment))
        if "base_url" not in options:
            options = dict(ContextAPI.kwargs_from_context(environment=environment), **options)
        self.url: str = options.get("base_url") or _DEFAULT_SOCKET
        self._tls: Any = options.get("tls", False)
        self.is_ssh = self.url.startswith("ssh://")

    def __str__(self) -> str:
        return re.sub(r"(//[^/:@]*):[^/]*@", r"\1@", self.url)  # An address may hold a password.

    def connect(self, version: str | None, timeout: int) -> docker.APIClient:
        """With no version, the client asks the engine for it."""
        try:
            # docker-py would ask for the version before the adapter is in place, so it is given a provisional one.
            api = _Client(
                base_url=_DEFAULT_SOCKET if self.is_ssh else self.url,
                tls=False if self.is_ssh else self._tls,
                version=version or DEFAULT_DOCKER_API_VERSION,
                timeout=timeout,
            )
        except (InvalidConfigFile, ValueError, AttributeError, TypeError) as error:
            raise SetupError(
                f"The engine's address, {self}, or the logins in Docker's config.json are not valid. Mend them."
            ) from error
        if api.base_url.startswith(_SOCKET_PREFIX):
            api.trust_env = False  # Looking up proxies costs more than the request, and a socket needs none.
            adapter = SshAdapter(self.url, timeout) if self.is_ssh else _SocketAdapter(api.socket, timeout)
            api.mount(_SOCKET_PREFIX, adapter)
        if not version:
            api.ask_for_version()
        return api


class _SocketAdapter(UnixHTTPAdapter):
    """Sends all of a client's requests over one connection. docker-py's own keeps one open for each URL."""

    def get_connection(self, url: str | bytes, proxies: Any = None) -> Any:
        return super().get_connection(_SOCKET_PREFIX, proxies)


class _Client(docker.APIClient):
    """A client that does not depend on the user's credential helpers, which are often left over or locked."""

    _auth_configs: Any
    _custom_adapter: Any

    @property
    def socket(self) -> str:
        return str(self._custom_adapter.socket_path)

    def ask_for_version(self) -> None:
        self._version = self.version(api_version=False).get("ApiVersion") or self.api_version

    def _set_auth_headers(self, headers: dict[str, str]) -> None:
        """A build gets no credentials, since its bases are pulled beforehand. docker-py would ask every helper."""

    def pull(self, repository: str, *arguments: Any, **options: Any) -> Any:
        registry, _ = resolve_repository_name(repository)
        try:
            credentials = self._auth_configs.resolve_authconfig(registry)
        except Exception as error:  # A helper is any program, and docker-py passes on whatever its output causes.
            message = f"Docker's credential helper failed, so {repository} is pulled with no login."
            log.warning(message, cause=_why(error))
            credentials = None
        options["auth_config"] = credentials or {}
        return super().pull(repository, *arguments, **options)


def _why(error: Exception) -> str:
    # The text of other errors can quote the helper's output, which may hold a password.
    return one_line(str(error)) if "not installed" in str(error) else "Check credsStore in Docker's config.json."
