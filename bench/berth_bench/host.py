"""Programs and processes on the host: running them, weighing them, and leaving none behind."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

MIB = 1 << 20
TIMEOUT_S = 120
PR_SET_CHILD_SUBREAPER = 36


class BenchError(Exception):
    """A measure cannot be taken, or what was timed did not do its job."""


def find_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")


def run(*argv: str | Path, stdin: int = subprocess.DEVNULL, env: dict[str, str] | None = None) -> str:
    """Gives the program's output. There is no timeout, because subprocess would then poll for the exit."""
    result = subprocess.run(argv, stdin=stdin, env=env, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        complaint = (result.stdout + result.stderr).strip()[-2000:]
        raise BenchError(f"{Path(argv[0]).name} ended with status {result.returncode}: {complaint}")
    return result.stdout


def wait_until(condition: Callable[[], bool], what: str, timeout_s: float = TIMEOUT_S) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {timeout_s} s for {what}")
        time.sleep(0.02)


def note_log(error: BaseException, whose: str, log: Path) -> None:
    """Adds the end of a log to an error, once."""
    note = "\n    ".join([f"{whose} log ends:", *log.read_text(errors="replace").splitlines()[-5:]])
    if note not in getattr(error, "__notes__", []):
        error.add_note(note)


def children() -> dict[int, list[int]]:
    """The children of every process."""
    found: dict[int, list[int]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            found.setdefault(parent, []).append(int(pid))
    return found


def family(pid: int) -> list[int]:
    """A process and all its descendants."""
    members, children_of = [pid], children()
    for member in members:
        members.extend(children_of.get(member, []))
    return members


def adopt_orphans() -> None:
    """Keepers outlive their server. This makes them our children then, for end_children() to find."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def end_children() -> None:
    while pids := children().get(os.getpid()):
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)


def sizes_mib(text: str) -> dict[str, float]:
    """The "Name: 123 kB" lines of a file in /proc."""
    return {name: int(kib) / 1024 for name, kib in re.findall(r"^(\w+):\s+(\d+) kB$", text, re.MULTILINE)}


def pss_mib(pid: int) -> float:
    """Without its share of files in memory."""
    rollup = sizes_mib(Path(f"/proc/{pid}/smaps_rollup").read_text())
    return rollup["Pss"] - rollup["Pss_Shmem"]


def memory_mib(pids: Iterable[int]) -> float:
    """What these processes hold together: their PSS, with each file in memory counted once and in full.

    PSS alone would leave out the pages of a base that nobody has mapped yet."""
    total = 0.0
    file_bytes: dict[int, int] = {}
    for pid in pids:
        total += pss_mib(pid)
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(fd).startswith("/memfd:"):
                    info = fd.stat()
                    file_bytes[info.st_ino] = info.st_blocks * 512
    return total + sum(file_bytes.values()) / MIB


def dirtied_mib(vmm: int, size_mib: int) -> float:
    """The pages of its memory image that a VMM has written to, and so has copies of. The image must be mapped
    in one piece. Firecracker puts anonymous memory in the place of what the guest has freed."""
    mappings = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{vmm}/smaps").read_text())
    by_address = {int(mapping.partition("-")[0], 16): mapping for mapping in mappings}
    for address, mapping in by_address.items():
        if " /memfd:memory " in mapping:
            start = address - int(mapping.split()[2], 16)
            inside = (each for at, each in by_address.items() if start <= at < start + size_mib * MIB)
            return sum(sizes_mib(each)["Anonymous"] for each in inside)
    raise BenchError(f"process {vmm} maps no memory image")


def cpu_s(pids: Iterable[int]) -> float:
    """Reads the clocks that clock_getcpuclockid() would name, since /proc rounds to 10 ms."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
