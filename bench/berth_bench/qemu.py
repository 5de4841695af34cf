"""Berth's guest under QEMU alone: the product's command line, with files in place of the keeper's disks."""

import contextlib
import json
import os
import re
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import host
from .agent import Agent
from .host import TIMEOUT_S, BenchError


@dataclass(frozen=True)
class Guest:
    """What describe_guest.c prints, after three paths of ours."""

    initramfs: Path
    make_taps: Path
    log: Path
    berth_version: str
    qemu_version: str
    accelerated: bool
    vcpus: int
    memory_mib: int
    disk_mib: int
    kernel: str
    root_disk: str
    system_disk: str
    user: str
    warm_commands: list[list[str]]
    boot_argv: list[str]
    restore_argv: list[str]
    agent_address: str
    agent_port: int
    ready_mark: str


def quote(path: str | Path) -> str:
    return str(path).replace(",", ",,")


def command_line(guest: Guest, disk: Path, memory_fd: int, fds: dict[str, int], restore: bool) -> list[str]:
    """The product's, with our descriptors and files. Each pattern must match it once."""
    memory = f"mem-path=/proc/self/fd/{memory_fd}"
    disks = {
        # The keeper never flushes a disk either.
        "root": f"driver=qcow2,cache.no-flush=on,file.driver=file,file.filename={quote(disk)}",
        "system": f"driver=file,filename={quote(guest.system_disk)}",
    }
    changes = {rf"id={name},fd=\d+": f"id={name},fd={fd}" for name, fd in fds.items()}
    for name, options in disks.items():
        changes[rf"driver=nbd,node-name={name}(,server[^,]*)+"] = f"node-name={name},{options}"
    if restore:
        changes[r"mem-path=/proc/self/fd/\d+"] = memory
    else:
        changes[r"memory-backend-ram"] = f"memory-backend-file,share=on,{memory}"
        changes[r"(?<=-kernel\0)[^\0]+"] = guest.kernel
        changes[r"(?<=-initrd\0)[^\0]+"] = str(guest.initramfs)

    line = "\0".join(guest.restore_argv if restore else guest.boot_argv)
    for pattern, replacement in changes.items():
        line, count = re.subn(pattern, replacement.replace("\\", r"\\"), line)
        if count != 1:
            raise BenchError(f"QEMU's arguments no longer match {pattern}; update {__file__}")
    return line.split("\0")


class Monitor:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._reader = connection.makefile("rb")
        self._migration = ""

    def close(self) -> None:
        self._reader.close()

    def _receive(self) -> Any:
        line = self._reader.readline()
        if not line:
            raise BenchError("the baseline's QEMU has ended")
        message = json.loads(line)
        if message.get("event") == "MIGRATION":
            self._migration = message["data"]["status"]
        if "error" in message or self._migration == "failed":
            raise BenchError(f"the baseline's QEMU failed: {message}")
        return message

    def call(self, command: str, **arguments: object) -> None:
        self._socket.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        while "return" not in self._receive():
            pass

    def wait_migrated(self) -> None:
        while self._migration != "completed":
            self._receive()


class Qemu(contextlib.ExitStack):
    """One guest. Making the object does all that is not QEMU's own work; boot() or restore() then starts it.

    With no `state` it will boot, and write to the file `memory_fd`. With one it maps that privately."""

    def __init__(self, guest: Guest, disk: Path, memory_fd: int, state: bytes = b"") -> None:
        super().__init__()
        self._guest = guest
        self._passed = [memory_fd]
        self._handed_over = self.enter_context(contextlib.ExitStack())

        monitor, monitor_fd = self._socket_pair()
        self.monitor = self.enter_context(contextlib.closing(Monitor(monitor)))
        self._console, console_fd = self._socket_pair()
        state_socket, self._state_fd = self._socket_pair()
        state_socket.sendall(state)
        state_socket.close()

        net_fd, control_fd, socket_fd = self._make_taps("restore" if state else "boot")
        self._hand_over(net_fd)
        self._hand_over(control_fd)
        self._control = self.enter_context(socket.socket(fileno=socket_fd))
        self._control.settimeout(TIMEOUT_S)
        self._control.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.agent = self.enter_context(contextlib.closing(Agent(self._control, guest.user)))

        fds = {"monitor": monitor_fd, "console": console_fd, "net": net_fd, "control": control_fd}
        self._argv = command_line(guest, disk, memory_fd, fds, restore=bool(state))

    def _explain(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            host.note_log(error, "QEMU's", self._guest.log)

    def _hand_over(self, fd: int) -> int:
        self._passed.append(fd)
        self._handed_over.callback(os.close, fd)
        return fd

    def _socket_pair(self) -> tuple[socket.socket, int]:
        ours, theirs = socket.socketpair()
        ours.settimeout(TIMEOUT_S)
        return self.enter_context(ours), self._hand_over(theirs.detach())

    def _make_taps(self, purpose: str) -> list[int]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            host.run(self._guest.make_taps, purpose, stdin=theirs.fileno())
            return [socket.recv_fds(ours, 64, 1)[1][0] for _ in range(3)]

    def _spawn(self) -> None:
        with self._guest.log.open("ab") as log:
            process = subprocess.Popen(
                self._argv,
                env={},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=self._passed,
                start_new_session=True,
            )
        self.push(self._explain)
        self.callback(process.wait)
        self.callback(process.kill)
        self.pid = process.pid
        self._handed_over.close()
        self.monitor.call("qmp_capabilities")

    def _connect(self) -> None:
        self._control.connect((self._guest.agent_address, self._guest.agent_port))

    def boot(self) -> None:
        self._spawn()
        self.monitor.call("cont")
        console = ""
        while self._guest.ready_mark not in console:
            if not (text := self._console.recv(4096).decode(errors="replace")):
                raise BenchError(f"the baseline's guest did not boot: {console[-1000:]!r}")
            console += text
        self._connect()

    def restore(self) -> None:
        self._spawn()
        self.monitor.call("migrate-set-capabilities", capabilities=[{"capability": "events", "state": True}])
        self.monitor.call("migrate-incoming", uri=f"fd:{self._state_fd}")
        self.monitor.wait_migrated()
        self.monitor.call("cont")
        self._connect()
