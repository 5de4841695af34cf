"""One interpreter's process, as the server holds it."""

import codecs
import contextlib
import fcntl
import os
import select
import signal
import socket
import threading
from datetime import UTC, datetime

from . import sandbox
from .client import Client
from .languages import Cell, Language

READ_BYTES = 65536
ENDED = "the interpreter exited, was restarted or ran out of memory; the context's variables are gone"


class Output:
    def __init__(self, name: str) -> None:
        self.name = name
        self.fd, self.far_fd = os.pipe2(os.O_CLOEXEC)
        os.set_blocking(self.fd, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self) -> str:
        """Empties the pipe."""
        with contextlib.suppress(BlockingIOError):
            return self._decoder.decode(os.read(self.fd, fcntl.fcntl(self.fd, fcntl.F_GETPIPE_SZ)))
        return ""

    def close(self) -> None:
        os.close(self.fd)
        os.close(self.far_fd)


class Kernel:
    """A thread of its own reads all that the process writes, also between cells, when it is dropped. So
    nothing that a cell leaves running waits for a reader."""

    def __init__(self, language: Language, cwd: str) -> None:
        self.ended = False
        self._language = language
        self._seen = sandbox.Sandbox(b"", dict(os.environ)) if language.is_forked else sandbox.current()
        self._lock = threading.Lock()  # so that one that has ended gets no client and no signal
        self._client: Client | None = None
        self._started = False
        self._resources = contextlib.ExitStack()
        try:
            self._launch(cwd)
            threading.Thread(target=self._follow, daemon=True).start()
        except BaseException:
            self._resources.close()
            raise

    def _launch(self, cwd: str) -> None:
        hold = self._resources.enter_context
        self._outputs = [hold(contextlib.closing(Output(name))) for name in ("stdout", "stderr")]
        self._control, theirs = (hold(end) for end in socket.socketpair())
        streams = (theirs.fileno(), self._outputs[0].far_fd, self._outputs[1].far_fd)
        self._pid = self._language.launch(streams, cwd, self._seen.environment)
        theirs.close()
        self._pidfd = os.pidfd_open(self._pid)
        self._resources.callback(os.close, self._pidfd)

    def _forward_output(self) -> None:
        for output in self._outputs:
            if (text := output.read()) and self._client:
                self._client.send(output.name, text=text, timestamp=datetime.now(UTC).isoformat())

    def _take(self, line: bytes) -> None:
        client = self._client
        if not client:
            return
        if line == b"started":
            self._started = True
            if client.gone:
                client.wake()
        elif line == b"done":
            self._client = None
            client.wake()
        elif line:
            client.send_line(line)

    def _relay(self) -> None:
        poll = select.poll()
        for fd in (self._control.fileno(), self._pidfd, *(output.fd for output in self._outputs)):
            poll.register(fd, select.POLLIN)
        partial = bytearray()
        while True:
            ready = dict(poll.poll())
            has_news = self._control.fileno() in ready
            received = self._control.recv(READ_BYTES) if has_news else b""
            # What was printed before an event was sent is in the pipes by now, and goes first.
            self._forward_output()
            if not received and (has_news or self._pidfd in ready):
                return
            partial += received
            if b"\n" in received:
                *lines, partial = partial.split(b"\n")
                for line in lines:
                    self._take(bytes(line))

    def _follow(self) -> None:
        with self._resources:
            with contextlib.suppress(ConnectionError):
                self._relay()
            self._forward_output()
            self.kill()
            with self._lock:
                client, self.ended = self._client, True
        if client:
            client.send_error("KernelEnded", ENDED)
            self._client = None
            client.wake()

    def _signal(self, number: int) -> None:
        with self._lock, contextlib.suppress(ProcessLookupError):
            if not self.ended:
                os.killpg(self._pid, number)

    def _send(self, data: bytes) -> None:
        """The thread that follows the process tells of its end."""
        with contextlib.suppress(OSError):
            self._control.sendall(data)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _prepare(self, code: str, variables: dict[str, str], silent: bool) -> Cell:
        before, now = self._seen, sandbox.current()
        self._seen = now
        if before is now:
            return Cell(code, variables, {}, False, silent)
        old, new = before.environment, now.environment
        changes = {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}
        return Cell(code, variables, changes, before.boot_id != now.boot_id, silent)

    def run(self, code: str, variables: dict[str, str], client: Client, silent: bool) -> None:
        """Returns when the cell has ended. If the client leaves, it is interrupted until it does."""
        request = self._language.encode(self._prepare(code, variables, silent))
        with self._lock:
            if self.ended:
                client.send_error("KernelEnded", ENDED)
                return
            self._client, self._started = client, False
        self._send(request)
        while self._client:
            if client.gone and self._started:
                self._signal(signal.SIGINT)
                self._send(self._language.interruption)
            client.wait()
