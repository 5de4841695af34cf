"""Berth's guest under its VMM alone, with files in place of the keeper's disks."""

import abc
import contextlib
import os
import select
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import host
from .agent import Agent
from .host import TIMEOUT_S, BenchError

PAGE_BYTES = 4096
Pages = dict[int, bytes]  # by offset; only those that are not all zeros


@dataclass(frozen=True)
class Guest:
    """What describe_guest.c prints, after two paths of ours."""

    directory: Path  # where that has written `initramfs` and `vmlinux`
    make_taps: Path
    berth_version: str
    vmm: str
    vmm_program: str
    vmm_version: str
    accelerated: bool
    host_is_emulated: bool
    vcpus: int
    memory_mib: int
    disk_mib: int
    kernel: str
    root_disk: str
    system_disk: str
    user: str
    warm_commands: list[list[str]]
    qemu_boot_argv: list[str]
    qemu_restore_argv: list[str]
    firecracker_configuration: dict[str, dict[str, Any]]
    agent_address: str
    agent_port: int
    ready_mark: str


def read_pages(fd: int) -> Pages:
    zeros = bytes(PAGE_BYTES)
    offsets = range(0, os.fstat(fd).st_size, PAGE_BYTES)
    return {offset: page for offset in offsets if (page := os.pread(fd, PAGE_BYTES, offset)) != zeros}


def receive_fds(connection: socket.socket, count: int) -> list[int]:
    """From make_taps.c."""
    fds = [fd for _ in range(count) for fd in socket.recv_fds(connection, 64, 1)[1]]
    if len(fds) != count:
        raise BenchError("make-taps failed")
    return fds


class BareMachine(contextlib.ExitStack, abc.ABC):
    """One guest. Making the object does all that is not the VMM's own work; boot() or restore() starts it.

    With no `state` it will boot, and save() will leave its memory in the file `memory_fd`. With one it maps
    that file privately, and leaves `disk` fit for the next guest."""

    title: str
    pid: int

    def __init__(self, guest: Guest, disk: Path, memory_fd: int, state: bytes = b"") -> None:
        super().__init__()
        self._guest = guest
        self._memory_fd = memory_fd
        self._log = guest.directory / "baseline.log"
        self._passed = [memory_fd]
        self._handed_over = self.enter_context(contextlib.ExitStack())
        console_fd, self._their_console_fd = os.pipe()
        self._console = self.enter_context(os.fdopen(console_fd, "rb"))
        self._hand_over(self._their_console_fd)

        self._control = self.enter_context(socket.socket(fileno=self._prepare(disk, state)))
        self._control.settimeout(TIMEOUT_S)
        self._control.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.agent = self.enter_context(contextlib.closing(Agent(self._control, guest.user)))

    @staticmethod
    @abc.abstractmethod
    def make_disk(guest: Guest) -> Path:
        """A writable disk that starts as the template's."""

    @abc.abstractmethod
    def _prepare(self, disk: Path, state: bytes) -> int:
        """Gives a TCP socket in the network namespace of the taps."""

    @abc.abstractmethod
    def _start(self, restore: bool) -> None:
        """Leaves the guest running."""

    @abc.abstractmethod
    def set_running(self, running: bool) -> None: ...

    @abc.abstractmethod
    def save(self, state: Path) -> None:
        """Of a paused guest that was booted."""

    def _explain(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            host.note_log(error, f"{self.title}'s", self._log)

    def _hand_over(self, fd: int) -> int:
        self._passed.append(fd)
        self._handed_over.callback(os.close, fd)
        return fd

    def _socket_pair(self) -> tuple[socket.socket, int]:
        ours, theirs = socket.socketpair()
        ours.settimeout(TIMEOUT_S)
        return self.enter_context(ours), self._hand_over(theirs.detach())

    def _spawn(self, argv: list[str], stdin: int = subprocess.DEVNULL) -> None:
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                argv,
                env={},
                stdin=stdin,
                stdout=self._their_console_fd,
                stderr=log,
                pass_fds=self._passed,
                start_new_session=True,
            )
        self.push(self._explain)
        self.callback(process.wait)
        self.callback(process.kill)
        self.pid = process.pid
        self._handed_over.close()

    def _connect(self) -> None:
        self._control.connect((self._guest.agent_address, self._guest.agent_port))

    def boot(self) -> None:
        self._start(restore=False)
        console = ""
        while self._guest.ready_mark not in console:
            readable = select.select([self._console], [], [], TIMEOUT_S)[0]
            if not readable or not (text := os.read(self._console.fileno(), 4096)):
                raise BenchError(f"the baseline's guest did not boot: {console[-1000:]!r}")
            console += text.decode(errors="replace")
        self._connect()

    def restore(self) -> None:
        self._start(restore=True)
        self._connect()
