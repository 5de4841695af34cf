"""Long streams: how fast they go, and whether any of Berth's three programs grows with them."""

import base64
import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import host
from ..client import Client, events
from ..host import MIB, BenchError
from ..lab import Lab, Stopwatch
from ..report import Report
from ..server import Server

# By this share of a stream every fixed buffer is in use.
EARLY = 1 / 16
FLAT_MIB = 4
# Written to a process's clear_refs, this lowers its peak RSS to the present one.
RESET_PEAK = "5"


class Watch:
    """Follows one stream. The kernel keeps each peak, so nothing is polled and no spike is missed."""

    def __init__(self, server: Server, sandbox: str, size: int) -> None:
        self.size = size
        self.passed = self.checksum = 0
        self.early: dict[str, dict[str, float]] = {}
        self._server, self._sandbox = server, sandbox
        [keeper] = host.children()[server.pid]
        self._on_host = {"server": Path(f"/proc/{server.pid}"), "keeper": Path(f"/proc/{keeper}")}

    def levels(self) -> dict[str, dict[str, float]]:
        texts = {name: (path / "status").read_text() for name, path in self._on_host.items()}
        texts["agent"] = self._server.run(self._sandbox, "cat", "/proc/1/status")
        return {name: host.sizes_mib(text) for name, text in texts.items()}

    def _reset_peaks(self) -> None:
        self._server.run(self._sandbox, "tee", "/proc/1/clear_refs", input=RESET_PEAK, user="root")
        for path in self._on_host.values():
            (path / "clear_refs").write_text(RESET_PEAK)

    def through(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            yield piece
            self.passed += len(piece)
            self.checksum = zlib.crc32(piece, self.checksum)
            if not self.early and self.passed >= self.size * EARLY:
                self._reset_peaks()
                self.early = self.levels()

    def drain(self, pieces: Iterable[bytes]) -> None:
        for _ in self.through(pieces):
            pass


@contextlib.contextmanager
def watched(name: str, lab: Lab, report: Report, server: Server, sandbox: str) -> Iterator[Watch]:
    size_mib = lab.sizes.stream_mib
    watch = Watch(server, sandbox, size_mib * MIB)
    with Stopwatch() as stopwatch:
        yield watch
    if watch.passed != watch.size:
        raise BenchError(f"{name}: {watch.passed} bytes passed, not {watch.size}")

    report.reading(f"Stream of {size_mib} MiB", name, {"MiB/s": size_mib / (stopwatch.ms / 1000)})
    growths = []
    for program, levels in watch.levels().items():
        early, final = watch.early[program]["VmRSS"], levels["VmRSS"]
        # The kernel records a peak from counters that lag a little.
        peak = max(early, levels["VmHWM"])
        report.reading("RSS, MiB", f"{name}: {program}", {"Early": early, "Peak": peak, "Final": final})
        growths.append(peak - early)
    what = f"{name}, {size_mib} MiB: most growth of server, keeper or agent"
    report.target(what, "MiB", max(growths), at_most=FLAT_MIB)


def output(client: Client, sandbox: str, size: int) -> Iterator[bytes]:
    command = {"command": ["head", "-c", str(size), "/dev/zero"]}
    body = client.stream(f"POST /v1/sandboxes/{sandbox}/commands", command, "Accept: text/event-stream\r\n")
    return (base64.b64decode(event["data_base64"]) for event in events(body) if event["type"] == "stdout")


def measure(lab: Lab, report: Report) -> None:
    with lab.server() as server, contextlib.closing(server.connect()) as client:
        # A snapshot takes memory of its own for a moment, whether or not anything is streaming.
        sandbox = server.create(snapshot_interval=None)
        file = f"/v1/sandboxes/{sandbox}/files?path=stream"
        with watched("Command output", lab, report, server, sandbox) as watch:
            watch.drain(output(client, sandbox, watch.size))
        with watched("File upload", lab, report, server, sandbox) as up:
            # Not zeros, which a disk need not store.
            client.upload(f"PUT {file}", up.size, up.through([os.urandom(MIB)] * lab.sizes.stream_mib))
        with watched("File download", lab, report, server, sandbox) as down:
            down.drain(client.stream(f"GET {file}"))
        if down.checksum != up.checksum:
            raise BenchError("the file that came back is not the one that was sent")
