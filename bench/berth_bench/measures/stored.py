"""What the store gains from sandboxes that have done nothing new."""

from pathlib import Path
from typing import Any

from .. import host
from ..host import MIB, TIMEOUT_S
from ..lab import Lab
from ..report import Report
from ..server import Server
from ..subject import SMALL_MIB, Subject

IDLERS = 3
TITLE = "Stored by each, MiB"


class Scale:
    """Weighs snapshots both by their `size_bytes` and by the files that the store has gained."""

    def __init__(self, server: Server, report: Report) -> None:
        self._server, self._report = server, report
        self._files: dict[Path, int] = server.store_files()

    def weigh(self, name: str, snapshots: list[Any], sandboxes: int) -> float:
        """Gives the greater figure for each sandbox, since the last weighing."""
        before, self._files = self._files, self._server.store_files()
        totals = {
            "By `size_bytes`": sum(snapshot["size_bytes"] for snapshot in snapshots),
            "By the store's files": sum(size - before.get(path, 0) for path, size in self._files.items()),
        }
        columns = {column: total / sandboxes / MIB for column, total in totals.items()}
        self._report.reading(TITLE, name, columns)
        return max(columns.values())


def idle(server: Server, report: Report, interval_s: int) -> None:
    idlers = [Subject(server, f"{interval_s}s").id for _ in range(IDLERS)]
    scale = Scale(server, report)
    # A checkpoint saves the work of starting, and puts the next rolling snapshot a whole interval away.
    first = [server.checkpoint(idler) for idler in idlers]
    scale.weigh("First snapshot of a new sandbox", first, IDLERS)
    earlier = {idler: len(server.rolling_snapshots(idler)) for idler in idlers}

    def new_snapshots(idler: str) -> list[Any]:
        return server.rolling_snapshots(idler)[: -earlier[idler] or None]

    host.wait_until(lambda: all(map(new_snapshots, idlers)), "rolling snapshots", interval_s + TIMEOUT_S)
    snapshots = [snapshot for idler in idlers for snapshot in new_snapshots(idler)]
    name = f"Rolling snapshot after {interval_s} s idle"
    report.target(f"Stored: {name.lower()}", "MiB", scale.weigh(name, snapshots, len(snapshots)), at_most=1)
    for idler in idlers:
        server.delete(idler)


def forks(server: Server, report: Report, count: int) -> None:
    source = Subject(server)
    source.dirty_to(SMALL_MIB)
    server.checkpoint(source.id)
    scale = Scale(server, report)
    children = server.fork(source.id, count)
    each_mib = scale.weigh(f"{count} forks: the fork itself", server.rolling_snapshots(source.id), count)
    first = [server.checkpoint(child) for child in children]
    each_mib += scale.weigh(f"{count} forks: a first snapshot of each", first, count)
    report.target(f"Stored: each of {count} forks, with its first snapshot", "MiB", each_mib, at_most=1)


def measure(lab: Lab, report: Report) -> None:
    with lab.server() as server:
        idle(server, report, lab.sizes.rolling_seconds)
        forks(server, report, lab.sizes.forks)
