"""Whether a full disk slows a checkpoint's freeze, or a fork."""

from ..lab import Lab, Sampler, interleave
from ..report import Report
from ..subject import SMALL_MIB, Subject, time_fork
from . import frozen


def forks(source: Subject) -> Sampler:
    while True:
        yield time_fork(source)


def measure(lab: Lab, report: Report) -> None:
    size_mib = lab.sizes.disk_mib
    with lab.server() as server:
        full = Subject(server)
        full.write_disk(size_mib)
        freeze = frozen.first_checkpoint(full, SMALL_MIB)
        empty = Subject(server)
        frozen.first_checkpoint(empty, SMALL_MIB)
        samples = interleave({"full": forks(full), "empty": forks(empty)}, lab.sizes.wakes, unrecorded=1)
        for name, source in (f"{size_mib} MiB on disk", full), ("Empty disk", empty):
            report.reading("Source of the forks", name, {"Dirtied, MiB": source.dirtied_mib()})

    frozen.record(report, [freeze], size_mib)
    name = f"Fork and `true`, checkpointed with {size_mib} MiB on disk"
    full_ms = report.timing(name, samples["full"])
    empty_ms = report.timing("Fork and `true`, checkpointed with an empty disk", samples["empty"])
    report.target(f"{name}, against an empty one", "times", full_ms / empty_ms, at_most=1.2)
