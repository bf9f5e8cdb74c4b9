"""Putting the app together, and serving it."""

import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.resources import files
from types import FrameType
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from traceqa.core.addresses import is_loopback
from traceqa.core.errors import SetupError, TraceqaError
from traceqa.core.text import visible
from traceqa.web import (
    actions,
    agent_pages,
    compare_page,
    filter_page,
    pages,
    reviews,
    tasks_page,
    trace_page,
    trend_page,
)
from traceqa.web.guard import Guard
from traceqa.web.state import AppState, app_state

# For each static file, its media type and the files that are joined to make it.
_STATIC = {
    "app.js": ("text/javascript", [("traceqa.web", "static/app.js")]),
    "app.css": (
        "text/css",
        [
            ("traceqa.report", "templates/base.css"),
            ("traceqa.report", "templates/chart.css"),
            ("traceqa.report", "templates/ranking.css"),
            ("traceqa.web", "static/app.css"),
        ],
    ),
    "icon.svg": ("image/svg+xml", [("traceqa.web", "static/icon.svg")]),
}


def _static(name: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(404, "There is no such page.")
    media_type, parts = _STATIC[name]
    content = b"".join(files(package).joinpath(path).read_bytes() for package, path in parts)
    return Response(content, media_type=media_type)


def _error_response(request: Request, error: Exception) -> Response:
    """An action gets its error as JSON, which the page shows in place. Any other request gets a page."""
    status = 400
    message = str(error)
    if isinstance(error, HTTPException):
        status = error.status_code
        message = error.detail
    elif isinstance(error, RequestValidationError):
        message = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    elif isinstance(error, OSError):
        status = 500
        message = f"A file of the store cannot be read: {error.strerror}. Run the source again."
    if request.method == "POST":
        return JSONResponse({"error": visible(message)}, status)
    return app_state(request).page("error", status=status, message=message)


def _app(state: AppState) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.traceqa = state
    app.include_router(pages.router)
    app.include_router(trace_page.router)
    app.include_router(tasks_page.router)
    app.include_router(compare_page.router)
    app.include_router(trend_page.router)
    app.include_router(filter_page.router)
    app.include_router(agent_pages.router)
    app.include_router(actions.router)
    app.include_router(reviews.router)
    app.get("/static/{name}")(_static)
    for kind in (TraceqaError, HTTPException, RequestValidationError, OSError, UnicodeError):
        app.add_exception_handler(kind, _error_response)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from error
    # Connections inherit this. Without it, each response on a reused connection waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    """A server that ends its event streams on a signal. Otherwise it would wait for them."""

    def __init__(self, app: Guard, state: AppState) -> None:
        super().__init__(uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=3))
        self._app_state = state

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._app_state.work.scheduler.stop.set()
        if self.should_exit:  # This is the second signal.
            self.force_exit = True
        self.should_exit = True


def serve(
    state: AppState, listener: socket.socket, token: str | None, hosts: Sequence[str], announce: Callable[[str], None]
) -> None:
    """Serve until a signal. Beyond loopback there is always a token, and one is made up if none was given."""
    host, port = listener.getsockname()[:2]
    url = f"http://{_host_in_url(host)}:{port}/"
    if token:
        url += "?token=YOUR_TOKEN"
    elif not is_loopback(host):
        token = secrets.token_urlsafe(24)
        url += f"?token={quote(token)}"
    announce(url)
    with closing(state):
        _Server(Guard(_app(state), token, hosts), state).run([listener])


def _host_in_url(host: str) -> str:
    if host == "0.0.0.0":
        return "127.0.0.1"
    if host == "::":
        return "[::1]"  # An IPv6 listener takes no IPv4 connections.
    if ":" in host:
        return f"[{host}]"
    return host
