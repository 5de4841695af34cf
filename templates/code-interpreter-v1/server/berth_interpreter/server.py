"""The routes on port 49999. The host has checked the caller's token; /contexts and /health need none."""

import base64
import json
import socketserver
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from .client import Client
from .contexts import Context, Contexts, Refusal
from .sandbox import unpack_variables

ADDRESS = ("127.0.0.1", 49999)
CELL_MAX_BYTES = 64 << 20
OTHER_BODY_MAX_BYTES = 64 << 10
LINE_MAX_BYTES = 1024
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nTransfer-Encoding: chunked\r\n"
    b"Connection: close\r\n\r\n"
)

contexts = Contexts()


def text_field(body: dict[str, Any], name: str) -> str | None:
    value = body.get(name)
    if value is None or isinstance(value, str):
        return value
    raise Refusal(f"{name} must be a string")


def variables_field(body: dict[str, Any]) -> dict[str, str]:
    variables = body.get("env_vars") or {}
    if not isinstance(variables, dict) or not all(isinstance(value, str) for value in variables.values()):
        raise Refusal("env_vars must be an object of strings")
    for name, value in variables.items():
        if not name or "=" in name or any(c == "\0" or "\ud800" <= c <= "\udfff" for c in name + value):
            raise Refusal(f"the variable {name[:100]!r} needs a name without =, and valid text without NUL")
    return variables


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        """The log is for the server's own faults."""

    def _read(self, body: bytearray, size: int) -> None:
        most = CELL_MAX_BYTES if self.path.startswith("/execute") else OTHER_BODY_MAX_BYTES
        if not 0 <= size <= most - len(body):
            raise Refusal(f"the request can have at most {most} bytes", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        body += self.rfile.read(size)

    def _read_body(self) -> dict[str, Any]:
        body = bytearray()
        try:
            if "Transfer-Encoding" in self.headers:
                while size := int(self.rfile.readline(LINE_MAX_BYTES).partition(b";")[0], 16):
                    self._read(body, size)
                    self.rfile.readline(LINE_MAX_BYTES)
                self.rfile.readline(LINE_MAX_BYTES)
            else:
                self._read(body, int(self.headers.get("Content-Length", 0)))
            fields = json.loads(body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(f"the body is not JSON: {error}") from None
        if not isinstance(fields, dict):
            raise Refusal("the body must be a JSON object")
        return fields

    def _respond(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _reply(self, value: object) -> None:
        self._respond(HTTPStatus.OK, "application/json", json.dumps(value).encode())

    def _stream(self, context: Context, code: str, variables: dict[str, str], silent: bool = False) -> None:
        self.wfile.write(STREAM_HEAD)
        client = Client(self.connection)
        context.execute(code, variables, client, silent=silent)
        client.finish()

    def _execute(self, body: dict[str, Any]) -> None:
        code, context_id, language = (text_field(body, name) for name in ("code", "context_id", "language"))
        if code is None:
            raise Refusal("code is required")
        if context_id and language:
            raise Refusal("give context_id or language, not both")
        mirrors = unpack_variables(base64.b64decode(self.headers.get("Berth-Variables", "")))
        variables = mirrors | variables_field(body)
        self._stream(contexts.find(context_id) if context_id else contexts.default(language), code, variables)

    def _route(self, body: dict[str, Any]) -> None:
        match [self.command, *self.path.partition("?")[0].split("/")[1:]]:
            case "POST", "execute":
                self._execute(body)
            case "POST", "warm":
                self._stream(contexts.default("python"), "1+1", {}, silent=True)
            case "GET", "health":
                self._reply("OK")
            case "GET", "contexts":
                self._reply([context.describe() for context in contexts.all()])
            case "POST", "contexts":
                self._reply(contexts.create(text_field(body, "language"), text_field(body, "cwd")).describe())
            case "POST", "contexts", context_id, "restart":
                contexts.find(context_id).stop()
                self._reply(None)
            case "DELETE", "contexts", context_id:
                contexts.remove(context_id)
                self._reply(None)
            case _:
                raise Refusal("there is no such route", HTTPStatus.NOT_FOUND)

    def _serve(self) -> None:
        # The host checks each connection's first request alone.
        self.close_connection = True
        try:
            self._route(self._read_body())
        except Refusal as refusal:
            self._respond(refusal.status, "text/plain; charset=utf-8", str(refusal).encode())

    do_GET = do_POST = do_DELETE = _serve


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256


def main() -> None:
    """Requests wait in the socket's queue until Python's imports are done."""
    with Server(ADDRESS, Handler) as server:
        contexts.default("python").start()
        contexts.default("javascript")
        # serve_forever() would wake an idle guest twice a second.
        while True:
            server.handle_request()


if __name__ == "__main__":
    main()
