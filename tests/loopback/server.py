import json
import socket
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_used_ports = set()


@dataclass
class Response:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        length = int(self.headers.get("content-length") or 0)
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError("The client went away before it had sent the whole request.")
        response = self.server.respond(self.command, self.path, self.headers, body)
        is_json = not isinstance(response.body, bytes)
        data = json.dumps(response.body).encode() if is_json else response.body
        self.send_response(response.status)
        kind = "application/json" if is_json else "text/html"
        for name, value in {"content-type": kind, "content-length": len(data), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves `respond` on a free port while its `with` block lasts."""

    request_queue_size = 256
    block_on_close = False

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.closing = threading.Event()

    def server_bind(self):
        """A verdict is cached by its endpoint, so a test on an earlier test's port could get that test's verdict."""
        any_port = self.server_address
        super().server_bind()
        while self.server_port in _used_ports:
            self.socket.close()
            self.socket = socket.socket(self.address_family)
            self.server_address = any_port
            super().server_bind()
        _used_ports.add(self.server_port)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose, so a dropped connection is no news."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def served_strictly(server, monkeypatch):
    """The body of a fixture: points traceqa at the server, and fails the test if any request was refused."""
    with server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
    assert server.refusals == []
