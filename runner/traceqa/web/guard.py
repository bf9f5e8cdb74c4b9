"""Who may talk to the web app. A request can spend money, and a page shows production data."""

import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from traceqa.core.addresses import as_address, is_loopback

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-cache",
}
_MAX_BODY_BYTES = 1 << 20


class Guard:
    """Middleware that refuses unknown hosts, other sites and missing tokens, and adds the security headers."""

    def __init__(self, app: ASGIApp, token: str | None, hosts: Collection[str]) -> None:
        self._app = app
        self._token = token
        self._hosts = {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        response = self._own_response(Request(scope)) if scope["type"] == "http" else None
        if response:
            await response(scope, receive, send_guarded)
        else:
            await self._app(scope, receive, send_guarded)

    def _own_response(self, request: Request) -> Response | None:
        """A refusal, or the redirect that stores a token. None lets the request through."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}")
            origin = urlsplit(request.headers.get("origin", ""))
            cookie_name = f"traceqa-{host.port}"
        except ValueError:
            return PlainTextResponse("The Host or Origin header is malformed.", 400)
        if not self._is_allowed_host(host.hostname or ""):
            return PlainTextResponse("This host name is not allowed. Start the server with --allow-host NAME.", 403)
        if request.method not in ("GET", "HEAD"):
            if "origin" in request.headers:
                is_cross_site = origin.netloc != host.netloc
            else:
                is_cross_site = request.headers.get("sec-fetch-site") == "cross-site"
            if is_cross_site:
                return PlainTextResponse("Requests from other sites are refused.", 403)
            length = request.headers.get("content-length", "")
            if not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
                return PlainTextResponse("A request must state its length, of at most 1 MiB.", 413)
        return self._token_response(request, cookie_name)

    def _is_allowed_host(self, name: str) -> bool:
        if is_loopback(name) or name in self._hosts:
            return True
        # Another site can point a name of its own at this machine, but it cannot make an address its own.
        return bool(self._token and as_address(name))

    def _token_response(self, request: Request, cookie_name: str) -> Response | None:
        if not self._token:
            return None
        in_address = request.query_params.get("token", "")
        # A token in base64 may hold a plus sign, which a query reads as a space.
        if self._is_token(in_address) or self._is_token(in_address.replace(" ", "+")):
            response = RedirectResponse("/", 303)
            response.set_cookie(cookie_name, self._token, httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(cookie_name)) or self._is_token(bearer):
            return None
        return PlainTextResponse("Open the address that `traceqa serve` printed, with its ?token=.", 401)

    def _is_token(self, offered: str | None) -> bool:
        return secrets.compare_digest((offered or "").encode(), (self._token or "").encode())
