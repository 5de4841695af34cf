"""The process that Python's kernels are forked from, and their loop.

It imports the libraries and uses them once, so that a new context has them at the cost of a fork."""

import contextlib
import gc
import importlib.machinery
import io
import json
import os
import random
import signal
import socket
import ssl
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from .python_shell import Shell

PATH_MAX_BYTES = 4096
# What these load on first use is then loaded in every sandbox.
WARM_CELLS = (
    "import matplotlib.pyplot as plt, pandas as pd, io\n"
    "table = pd.read_csv(io.StringIO('a,b\\n1,2.5'))\n"
    "table.plot(title='a')\n"
    "table",
    "1 / 0",
)


class Channel:
    """The socket to the server, which also decides when an interrupt may strike: never within a line."""

    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(fileno=fd)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._interruptible = self._sending = self._deferred = False
        signal.signal(signal.SIGINT, self._on_interrupt)

    def _on_interrupt(self, *_: object) -> None:
        if self._interruptible and self._sending:
            self._deferred = True
        elif self._interruptible:
            raise KeyboardInterrupt

    def requests(self) -> Iterator[dict[str, Any]]:
        return map(json.loads, self._socket.makefile("rb"))

    def send(self, line: str) -> None:
        """Does nothing in a process that a cell has forked."""
        if os.getpid() != self._pid:
            return
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        is_main = threading.current_thread() is threading.main_thread()
        with self._lock:
            self._sending = is_main
            try:
                self._socket.sendall(line.encode() + b"\n")
            finally:
                self._sending = False
        if is_main and self._deferred:
            self._deferred = False
            raise KeyboardInterrupt

    def run(self, shell: Shell, code: str, silent: bool) -> None:
        try:
            self._interruptible = True
            self.send("started")
            shell.run(code, silent)
            self._interruptible = False
        except KeyboardInterrupt:
            self._interruptible = False
        if os.getpid() != self._pid:
            os._exit(0)


def set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in values:
        time.tzset()


def reseed() -> None:
    random.seed()
    numpy.random.seed()
    ssl.RAND_add(os.urandom(32), 32)


def serve(shell: Shell, channel: Channel) -> None:
    shell.send = channel.send
    for cell in channel.requests():
        if cell["reseed"]:
            reseed()
        set_variables(cell["changes"])
        former = {name: os.environ.get(name) for name in cell["variables"]}
        set_variables(cell["variables"])
        channel.run(shell, cell["code"], cell["silent"])
        set_variables(former)
        channel.send("done")


def become_kernel(shell: Shell, fds: list[int], cwd: bytes) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    control, stdout, stderr = fds
    os.set_inheritable(control, False)
    for target, fd in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(fd, target)
        os.close(fd)
    # The old ones remember that they could seek, in the log.
    for name, fd in (("stdout", 1), ("stderr", 2)):
        pipe = io.BufferedWriter(io.FileIO(fd, "w", closefd=False))
        stream = io.TextIOWrapper(pipe, "utf-8", "backslashreplace", line_buffering=True)
        vars(sys).update({name: stream, f"__{name}__": stream})
    os.chdir(cwd)
    sys.path.insert(0, "")
    serve(shell, Channel(control))


class Imports:
    """Tells whether pip or apt has since replaced a package that is loaded here."""

    def __init__(self) -> None:
        self._names = [
            name for name in sys.modules if "." not in name and name not in sys.stdlib_module_names
        ]
        self._directories = self._stamp(*sys.path)
        self._files = self._find_files()

    @staticmethod
    def _stamp(*paths: str | None) -> list[int]:
        return [os.stat(path).st_ctime_ns if path and os.path.exists(path) else 0 for path in paths]

    def _find_files(self) -> list[int]:
        importlib.invalidate_caches()
        specs = map(importlib.machinery.PathFinder.find_spec, self._names)
        return self._stamp(*(spec.origin if spec else None for spec in specs))

    def are_stale(self) -> bool:
        return self._stamp(*sys.path) != self._directories and self._find_files() != self._files


def main() -> None:
    sys.path.remove("")
    shell = Shell.create()
    for code in WARM_CELLS:
        shell.run(code, silent=False)
    shell.reset()
    imports = Imports()
    # A collection would write to every object, and so cost each sandbox its own copy of them all.
    gc.collect()
    gc.freeze()

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = socket.socket(fileno=os.dup(0))
    while True:
        cwd, fds, _, _ = socket.recv_fds(server, PATH_MAX_BYTES, 3)
        if not fds or imports.are_stale():
            return
        if os.fork() == 0:
            try:
                # The server signals the group, so that is made before it hears of the process.
                os.setsid()
                server.send(b"%d" % os.getpid())
                server.close()
                become_kernel(shell, fds, cwd)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)
