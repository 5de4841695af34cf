"""What a machine costs the host once it has run `true` and has nothing more to do."""

import contextlib
import time
from typing import NamedTuple

from .. import host
from ..lab import Lab
from ..report import Report

SETTLE_S = 3
# A bare guest takes no rolling snapshots, so its window need not span their interval.
BARE_WINDOW_S = 10
# The measure is of memory in use, so admission by committed memory must not stop it on a small host.
OVERCOMMIT = 100


class Cost(NamedTuple):
    memory_mib: float
    core_percent: float


def cost_of_each(lab: Lab, pids: list[int], window_s: int, fixed_mib: float = 0) -> Cost:
    time.sleep(SETTLE_S)
    cpu_before_s, began = host.cpu_s(pids), time.monotonic()
    time.sleep(window_s)
    cores = (host.cpu_s(pids) - cpu_before_s) / (time.monotonic() - began)
    memory_mib = host.memory_mib(pids) - fixed_mib
    return Cost(memory_mib / lab.sizes.sandboxes, 100 * cores / lab.sizes.sandboxes)


def sandbox_cost(lab: Lab) -> Cost:
    with lab.server(capacity_overcommit=OVERCOMMIT) as server:
        empty_server_mib = host.pss_mib(server.pid)
        for _ in range(lab.sizes.sandboxes):
            server.run(server.create(), "true")
        return cost_of_each(lab, host.family(server.pid), lab.sizes.idle_seconds, empty_server_mib)


def bare_cost(lab: Lab) -> Cost:
    with lab.baseline() as baseline, contextlib.ExitStack() as guests:
        pids = []
        for _ in range(lab.sizes.sandboxes):
            qemu = guests.enter_context(baseline.running())
            qemu.agent.run("true")
            pids.append(qemu.pid)
        return cost_of_each(lab, pids, min(lab.sizes.idle_seconds, BARE_WINDOW_S))


def measure(lab: Lab, report: Report) -> None:
    # One fleet at a time, or they would split the PSS of QEMU's code between them.
    berth, bare = sandbox_cost(lab), bare_cost(lab)
    count = lab.sizes.sandboxes
    for name, cost in ("Sandbox", berth), ("Bare QEMU", bare):
        columns = {"Host memory, MiB": cost.memory_mib, "CPU, % of a core": cost.core_percent}
        report.reading(f"Each of {count}, idle", name, columns)

    name = f"Host memory per idle sandbox, at {count}, against bare QEMU"
    report.target(name, "times", berth.memory_mib / bare.memory_mib, at_most=1.25)
    report.target("CPU per idle sandbox", "% of a core", berth.core_percent, at_most=0.5)
