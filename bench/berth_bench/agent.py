"""What the baselines need of the guest protocol, which src/wire/guest.h defines."""

import os
import socket
import struct
import time

from .host import BenchError

HEADER = struct.Struct(">IB")
OK, ERROR, START, SYNC, SPAWN, EXITED = 1, 2, 11, 13, 20, 33
START_RESTORED, START_IDENTITY = 1, 2
SPAWN_ONCE = 8


def strings(*texts: str) -> bytes:
    """A list of strings. One string is written as a list of one."""
    data = "".join(f"{text}\0" for text in texts).encode()
    return len(data).to_bytes(4) + data


EMPTY_STRING, EMPTY_LIST = strings(""), strings()


class Agent:
    def __init__(self, connection: socket.socket, user: str) -> None:
        self._socket = connection
        self._reader = connection.makefile("rb")
        self._defaults = strings(user) + EMPTY_STRING + EMPTY_LIST

    def close(self) -> None:
        self._reader.close()

    def _exchange(self, request: int, body: bytes, last_reply: int) -> bytes:
        self._socket.sendall(HEADER.pack(len(body), request) + body)
        while len(header := self._reader.read(HEADER.size)) == HEADER.size:
            size, reply = HEADER.unpack(header)
            answer = self._reader.read(size)
            if reply == last_reply:
                return answer
            if reply == ERROR:
                raise BenchError(f"the baseline's agent failed: {answer[8:-1]!r}")
        raise BenchError("the baseline's agent closed the connection")

    def start(self) -> None:
        """The frame that prime_identity() sends."""
        noise = os.urandom(70)
        seed, ids, hostname = noise[:32], noise[32:64], noise[64:].hex()
        lead = struct.pack(">Iq", START_RESTORED | START_IDENTITY, time.time_ns() // 1000)
        self._exchange(START, lead + seed + strings(hostname) + ids + self._defaults, OK)

    def run(self, *argv: str) -> None:
        """The frame that `:exec` sends."""
        lead = os.urandom(16) + struct.pack(">IHHQ", SPAWN_ONCE, 0, 0, 0) + 3 * EMPTY_STRING
        code = self._exchange(SPAWN, lead + strings(*argv) + EMPTY_LIST, EXITED)[1]
        if code != 0:
            raise BenchError(f"{argv} exited with {code} in the baseline's guest")

    def sync(self) -> None:
        self._exchange(SYNC, b"", OK)
