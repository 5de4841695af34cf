"""How each language's process is started, and how a cell is put to it."""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).parent
Streams = tuple[int, int, int]


@dataclass(frozen=True)
class Cell:
    code: str
    variables: dict[str, str]  # for this cell alone
    changes: dict[str, str | None]  # of the variables, for good; None removes one
    reseed: bool
    silent: bool  # kept out of the history


@dataclass(frozen=True)
class Language:
    launch: Callable[[Streams, str, dict[str, str]], int]  # gives the pid of a process group's leader
    encode: Callable[[Cell], bytes]
    # Whether the process has the server's own variables, and not those given to launch().
    is_forked: bool = False
    interruption: bytes = b""  # sent with each SIGINT


class Zygote:
    """A process that has done Python's imports, and forks kernels. See python_kernel.py."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def _start(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            program = "from berth_interpreter.python_kernel import main; main()"
            spawn([sys.executable, "-c", program], (theirs.fileno(), 1, 2), str(PACKAGE.parent), None)

    def _ask(self, streams: Streams, cwd: str) -> int:
        with contextlib.suppress(ConnectionError):
            if self._socket:
                socket.send_fds(self._socket, [os.fsencode(cwd)], streams)
                return int(self._socket.recv(32) or 0)
        return 0

    def fork(self, streams: Streams, cwd: str, _: dict[str, str]) -> int:
        with self._lock:
            if pid := self._ask(streams, cwd):
                return pid
            self._start()
            if pid := self._ask(streams, cwd):
                return pid
        raise OSError("Python's imports failed; /var/log/code-interpreter.log says why")


def spawn(argv: list[str], streams: Streams, cwd: str, environment: dict[str, str] | None) -> int:
    stdin, stdout, stderr = streams
    process = subprocess.Popen(
        argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=environment, start_new_session=True
    )
    threading.Thread(target=process.wait, daemon=True).start()
    return process.pid


def in_shell(script: str) -> Callable[[Streams, str, dict[str, str]], int]:
    return lambda streams, cwd, environment: spawn(["/bin/sh", "-c", script], streams, cwd, environment)


def as_json(cell: Cell) -> bytes:
    return json.dumps(vars(cell)).encode() + b"\n"


def as_bash(cell: Cell) -> bytes:
    def is_name(text: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text))

    def quote(text: str) -> str:
        """On one line: the shell prompts between lines."""
        return shlex.quote(text).replace("\n", "'$'\\n''")

    commands = ["RANDOM=$SRANDOM"] if cell.reseed else []
    for name, value in cell.changes.items():
        if is_name(name):
            commands.append(f"unset {name}" if value is None else f"export {name}={quote(value)}")
    own = "".join(f"{name}={quote(value)} " for name, value in cell.variables.items() if is_name(name))
    commands += ["__berth_begin", f"{own}eval -- {quote(cell.code)} </dev/null 2>&198"]
    return "; ".join(commands).encode(errors="replace") + b"\n"


NODE = f"exec /usr/bin/node {PACKAGE}/kernel.js 3<&0 </dev/null"
BASH = f"exec /bin/bash --noediting --rcfile {PACKAGE}/kernel.sh -i 3>&2 2>/dev/null"

LANGUAGES = {
    "python": Language(Zygote().fork, as_json, is_forked=True),
    "javascript": Language(in_shell(NODE), as_json, interruption=b"\n"),
    "typescript": Language(in_shell(f"{NODE} --typescript"), as_json, interruption=b"\n"),
    "bash": Language(in_shell(BASH), as_bash),
}
ALIASES = {"js": "javascript", "ts": "typescript"}
