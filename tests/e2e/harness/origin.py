"""An HTTP/1.1 server in the far namespace, which logs what it is asked."""

import http.client
import json
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import BinaryIO
from urllib.parse import unquote

from .listener import Listener


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage  # headers["host"], headers.get_all("cookie")
    body: bytes = field(repr=False)
    sni: str | None
    # For a handler that takes the connection over.
    socket: "socket.socket" = field(repr=False)
    reader: BinaryIO = field(repr=False)

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return self.target.partition("?")[2]


@dataclass
class Response:
    """A dict is sent as JSON, and an iterator over bytes in chunks, each as it comes."""

    body: bytes | str | dict | Iterable[bytes] = b""
    status: int = 200
    headers: dict | list = field(default_factory=dict)


def read_body(reader, headers):
    if headers.get("Transfer-Encoding", "").lower() != "chunked":
        return reader.read(int(headers.get("Content-Length", 0)))
    chunks = []
    while True:
        if not (line := reader.readline()):
            raise ConnectionResetError
        if not (size := int(line.partition(b";")[0], 16)):
            http.client.parse_headers(reader)
            return b"".join(chunks)
        chunks.append(reader.read(size))
        reader.readline()


def read_request(stream, reader):
    if not (line := reader.readline()):
        return None
    method, target, _ = line.decode("latin-1").split(" ")
    headers = http.client.parse_headers(reader)
    if headers.get("Expect", "").lower() == "100-continue":
        stream.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    return Request(
        method, target, headers, read_body(reader, headers), getattr(stream, "sni", None), stream, reader
    )


def send_response(request, response):
    body = response.body
    headers = list(response.headers.items() if isinstance(response.headers, dict) else response.headers)
    if isinstance(body, dict):
        body = json.dumps(body)
        headers.append(("Content-Type", "application/json"))
    if isinstance(body, str):
        body = body.encode()
    whole = isinstance(body, bytes)
    headers.append(("Content-Length", len(body)) if whole else ("Transfer-Encoding", "chunked"))
    lines = [f"HTTP/1.1 {response.status} {http.client.responses.get(response.status, 'Other')}"]
    lines += [f"{name}: {value}" for name, value in headers]
    request.socket.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
    if request.method == "HEAD":
        return
    if whole:
        request.socket.sendall(body)
        return
    for chunk in filter(None, body):
        request.socket.sendall(b"%x\r\n%s\r\n" % (len(chunk), chunk))
    request.socket.sendall(b"0\r\n\r\n")


def greet(request):
    return f"hello from {request.headers['Host']}\n"


def pages(bodies):
    """A handler that serves a dict from paths to answers."""
    return lambda request: bodies.get(request.path, Response("no such page\n", 404))


class Origin(Listener):
    """handler(request) returns a Response, or just its body; or None once it has answered on request.socket
    itself, which ends the connection. `requests` is the log."""

    def __init__(self, handler, name, address, port, tls):
        self.handler, self.name = handler, name
        self.requests = []
        super().__init__(self._serve, address, port, tls)
        host = f"[{name}]" if ":" in name else name
        scheme, usual_port = ("https", 443) if tls else ("http", 80)
        self.url = f"{scheme}://{host}" + ("" if self.port == usual_port else f":{self.port}")

    def _serve(self, stream):
        with stream.makefile("rb") as reader:
            while request := read_request(stream, reader):
                self.requests.append(request)
                if (answer := self.handler(request)) is None:
                    return
                send_response(request, answer if isinstance(answer, Response) else Response(answer))
                if request.headers.get("Connection", "").lower() == "close":
                    return
