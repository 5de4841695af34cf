"""The baselines' own frozen guest, and the guests that are restored from it."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import host
from .host import MIB, BenchError
from .qemu import Guest, Qemu

PAGE_BYTES = 4096


@dataclass(frozen=True)
class Frozen:
    guest: Guest
    disk: Path
    state: bytes
    pages: dict[int, bytes]  # by offset; only those that are not all zeros


@contextlib.contextmanager
def memory_file(guest: Guest) -> Iterator[int]:
    with open(os.memfd_create("baseline", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC), "rb") as file:
        os.ftruncate(file.fileno(), guest.memory_mib * MIB)
        yield file.fileno()


def read_pages(fd: int) -> dict[int, bytes]:
    zeros = bytes(PAGE_BYTES)
    offsets = range(0, os.fstat(fd).st_size, PAGE_BYTES)
    return {offset: page for offset in offsets if (page := os.pread(fd, PAGE_BYTES, offset)) != zeros}


def run_warm_commands(qemu: Qemu, guest: Guest) -> None:
    qemu.agent.start()
    for argv in guest.warm_commands:
        qemu.agent.run(*argv)


def freeze(guest: Guest, directory: Path) -> Frozen:
    """Follows warm_and_pause() in src/core/base.c."""
    qemu_img = host.find_program("qemu-img")
    if not qemu_img:
        raise BenchError("the baselines need qemu-img; install qemu-utils")
    disk, state = directory / "baseline.qcow2", directory / "baseline.state"
    host.run(
        qemu_img, "create", "-f", "qcow2", "-F", "raw", "-b", guest.root_disk, disk, f"{guest.disk_mib}M"
    )

    with memory_file(guest) as memory_fd, Qemu(guest, disk, memory_fd) as qemu:
        qemu.boot()
        run_warm_commands(qemu, guest)
        qemu.agent.run("true")
        qemu.agent.sync()
        # This also writes out the overlay's tables.
        qemu.monitor.call("stop")
        qemu.monitor.call("xen-save-devices-state", filename=str(state), live=False)
        return Frozen(guest, disk, state.read_bytes(), read_pages(memory_fd))


class Baseline(contextlib.ExitStack):
    """A frozen guest in a sealed memory file, as a server holds its base."""

    def __init__(self, frozen: Frozen) -> None:
        super().__init__()
        self._frozen = frozen
        self._memory_fd = self.enter_context(memory_file(frozen.guest))
        for offset, page in frozen.pages.items():
            os.pwrite(self._memory_fd, page, offset)
        seals = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
        fcntl.fcntl(self._memory_fd, fcntl.F_ADD_SEALS, seals)

    def prepare(self) -> Qemu:
        """A guest with its taps and its overlay, ready for restore()."""
        frozen = self._frozen
        fd, disk = tempfile.mkstemp(dir=frozen.disk.parent)
        os.close(fd)
        shutil.copyfile(frozen.disk, disk)
        qemu = Qemu(frozen.guest, Path(disk), self._memory_fd, frozen.state)
        qemu.callback(os.unlink, disk)
        return qemu

    @contextlib.contextmanager
    def running(self) -> Iterator[Qemu]:
        """A guest in the state of a sandbox that has just been created with the pool off."""
        with self.prepare() as qemu:
            qemu.restore()
            qemu.agent.start()
            yield qemu

    @contextlib.contextmanager
    def warmed(self) -> Iterator[Qemu]:
        """A paused guest with its connection open. Follows make_warm() in src/core/pool.c."""
        with self.prepare() as qemu:
            qemu.restore()
            run_warm_commands(qemu, self._frozen.guest)
            for _ in range(2):
                qemu.agent.start()
                qemu.agent.run("true")
            qemu.monitor.call("stop")
            yield qemu
