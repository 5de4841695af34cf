"""A keep-alive HTTP/1.1 client. http.client parses headers as e-mail, which would show in a 2 ms budget."""

import json
import socket
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from .host import MIB, TIMEOUT_S, BenchError

JSON_TYPE = "Content-Type: application/json\r\n"


class HttpError(BenchError):
    def __init__(self, request: str, status: int, body: bytes) -> None:
        super().__init__(f"{request} answered {status}: {body.decode(errors='replace')}")
        self.status = status
        self.body = body


class Client:
    def __init__(self, url: str, key: str) -> None:
        address = urlsplit(url)
        self._headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {key}\r\n"
        self._socket = socket.create_connection((address.hostname, address.port or 80), TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def call(self, request: str, fields: dict[str, Any] | None = None) -> Any:
        """`request` is a method and a path, as in "GET /healthz"."""
        return json.loads(b"".join(self.stream(request, fields)))

    def stream(
        self, request: str, fields: dict[str, Any] | None = None, headers: str = ""
    ) -> Iterator[bytes]:
        """Gives the answer's body in pieces, which must all be taken before the next request."""
        body = b"" if fields is None else json.dumps(fields).encode()
        return self.send(request, body, headers + JSON_TYPE)

    def send(self, request: str, body: bytes, headers: str) -> Iterator[bytes]:
        self._socket.sendall(self._head(request, len(body), headers) + body)
        return self._answer(request)

    def upload(self, request: str, size: int, pieces: Iterable[bytes]) -> Any:
        self._socket.sendall(self._head(request, size, "Content-Type: application/octet-stream\r\n"))
        for piece in pieces:
            self._socket.sendall(piece)
        return json.loads(b"".join(self._answer(request)))

    def _head(self, request: str, size: int, headers: str) -> bytes:
        return f"{request} HTTP/1.1\r\n{self._headers}{headers}Content-Length: {size}\r\n\r\n".encode()

    def _line(self) -> bytes:
        line = self._reader.readline()
        if not line:
            raise BenchError("the server closed the connection")
        return line.rstrip()

    def _answer(self, request: str) -> Iterator[bytes]:
        status = int(self._line().split()[1])
        body = self._chunks()
        while header := self._line().lower():
            if header.startswith(b"content-length:"):
                body = self._pieces(int(header.partition(b":")[2]))
        if status >= 300:
            raise HttpError(request, status, b"".join(body))
        return body

    def _pieces(self, size: int) -> Iterator[bytes]:
        while size:
            piece = self._reader.read(min(size, MIB))
            if not piece:
                raise BenchError("the server cut its answer short")
            size -= len(piece)
            yield piece

    def _chunks(self) -> Iterator[bytes]:
        while size := int(self._line(), 16):
            yield from self._pieces(size)
            self._line()
        self._line()


def events(body: Iterable[bytes]) -> Iterator[Any]:
    """The JSON data of server-sent events."""
    pending = b""
    for piece in body:
        *lines, pending = (pending + piece).split(b"\n")
        yield from (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
