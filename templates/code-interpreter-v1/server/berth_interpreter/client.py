"""The answer to one execution: a stream of JSON lines."""

import json
import os
import select
import socket
import threading
import time

KEEPALIVE_S = 5


class Client:
    """Any thread may send and wake. Only the request's own waits."""

    def __init__(self, connection: socket.socket) -> None:
        self.gone = False
        self._connection = connection
        self._lock = threading.Lock()
        self._sent_at = time.monotonic()
        self._bell = os.eventfd(0, os.EFD_CLOEXEC)
        self._poll = select.poll()
        self._poll.register(self._bell, select.POLLIN)
        self._poll.register(connection, select.POLLRDHUP)

    def __del__(self) -> None:
        os.close(self._bell)

    def _write(self, data: bytes) -> None:
        with self._lock:
            try:
                self._connection.sendall(data)
            except OSError:
                self.gone = True
            self._sent_at = time.monotonic()

    def send_line(self, line: bytes) -> None:
        """Waits while the client is slow, and does nothing once it has gone."""
        if not self.gone:
            self._write(b"%x\r\n%s\n\r\n" % (len(line) + 1, line))

    def send(self, kind: str, **fields: object) -> None:
        self.send_line(json.dumps({"type": kind, **fields}).encode())

    def send_error(self, name: str, value: str) -> None:
        self.send("error", name=name, value=value, traceback=f"{name}: {value}")

    def finish(self) -> None:
        self.send("end_of_execution")
        self._write(b"0\r\n\r\n")

    def wake(self) -> None:
        os.eventfd_write(self._bell, 1)

    def wait(self) -> None:
        """Returns when woken, when the client leaves, or after at most KEEPALIVE_S."""
        silence = 0 if self.gone else time.monotonic() - self._sent_at
        for fd, _ in self._poll.poll(max(KEEPALIVE_S - silence, 0) * 1000):
            if fd == self._bell:
                os.eventfd_read(fd)
            else:
                self.gone = True
                self._poll.unregister(fd)
        if time.monotonic() - self._sent_at >= KEEPALIVE_S:
            self.send("keepalive")
