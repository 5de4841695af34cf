"""Whether a wake gets slower as snapshots are taken one upon another."""

from ..lab import Lab, Sampler, interleave
from ..report import Report
from ..subject import Subject, time_wake

CHANGE = "head -c 4096 /dev/urandom | tee -a /dev/shm/chain >>chain"


def wakes(subject: Subject, snapshot: str, mark: str) -> Sampler:
    """A rollback leaves a suspended sandbox suspended, at the snapshot."""
    while True:
        subject.server.act(subject.id, "rollback", snapshot_id=snapshot)
        elapsed_ms = time_wake(subject, mark)
        subject.server.act(subject.id, "suspend")
        yield elapsed_ms


def measure(lab: Lab, report: Report) -> None:
    length = lab.sizes.chain
    with lab.server() as server:
        subject = Subject(server)
        samplers = {}
        for link in range(1, length + 1):
            subject.shell(CHANGE)
            subject.mark(str(link))
            snapshot = server.checkpoint(subject.id)["id"]
            if link in (1, length):
                samplers[str(link)] = wakes(subject, snapshot, str(link))
                report.reading("Chain", f"Snapshot {link}", {"Dirtied, MiB": subject.dirtied_mib()})
        server.act(subject.id, "suspend")
        samples = interleave(samplers, lab.sizes.wakes, unrecorded=1)

    medians = [report.timing(f"Wake from snapshot {link}, and `true`", samples[link]) for link in samples]
    name = f"Wake from snapshot {length} of a chain, against the first"
    report.target(name, "times", medians[-1] / medians[0], at_most=1.2)
