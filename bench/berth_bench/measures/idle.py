"""What a machine costs the host once it has run `true` and has nothing more to do."""

import contextlib
import time
from typing import NamedTuple

from .. import host
from ..baseline import MACHINES
from ..lab import Lab
from ..report import Report

SETTLE_S = 3
# A bare guest takes no rolling snapshots, so its window need not span their interval.
BARE_WINDOW_S = 10
# The measure is of memory in use, so admission by committed memory must not stop it on a small host.
OVERCOMMIT = 100
FIRECRACKER_MAX_MIB = 12


class Cost(NamedTuple):
    memory_mib: float
    own_mib: float  # of the keeper and the VMM, without the base
    core_percent: float


def cost_of_each(lab: Lab, pids: list[int], own_pids: list[int], window_s: int, fixed_mib: float = 0) -> Cost:
    time.sleep(SETTLE_S)
    cpu_before_s, began = host.cpu_s(pids), time.monotonic()
    time.sleep(window_s)
    cores = (host.cpu_s(pids) - cpu_before_s) / (time.monotonic() - began)
    memory_mib = host.memory_mib(pids) - fixed_mib
    own_mib = sum(map(host.pss_mib, own_pids))
    return Cost(*(total / lab.sizes.sandboxes for total in (memory_mib, own_mib, 100 * cores)))


def sandbox_cost(lab: Lab) -> Cost:
    with lab.server(capacity_overcommit=OVERCOMMIT) as server:
        empty_server_mib = host.pss_mib(server.pid)
        for _ in range(lab.sizes.sandboxes):
            server.run(server.create(), "true")
        pids = host.family(server.pid)
        return cost_of_each(lab, pids, pids[1:], lab.sizes.idle_seconds, empty_server_mib)


def bare_cost(lab: Lab) -> Cost:
    with lab.baseline() as baseline, contextlib.ExitStack() as guests:
        pids = []
        for _ in range(lab.sizes.sandboxes):
            machine = guests.enter_context(baseline.running())
            machine.agent.run("true")
            pids.append(machine.pid)
        return cost_of_each(lab, pids, pids, min(lab.sizes.idle_seconds, BARE_WINDOW_S))


def measure(lab: Lab, report: Report) -> None:
    # One fleet at a time, or they would split the PSS of the VMM's code between them.
    berth, bare = sandbox_cost(lab), bare_cost(lab)
    count, title = lab.sizes.sandboxes, MACHINES[lab.guest.vmm].title
    for name, cost in ("Sandbox", berth), (f"Bare {title}", bare):
        columns = {
            "Host memory, MiB": cost.memory_mib,
            "Keeper and VMM, MiB": cost.own_mib,
            "CPU, % of a core": cost.core_percent,
        }
        report.reading(f"Each of {count}, idle", name, columns)

    # Firecracker alone is so small that a ratio would say little.
    if lab.guest.vmm == "firecracker":
        name = f"Host memory of an idle sandbox's keeper and VMM, at {count}"
        report.target(name, "MiB", berth.own_mib, at_most=FIRECRACKER_MAX_MIB)
    else:
        name = f"Host memory per idle sandbox, at {count}, against bare {title}"
        report.target(name, "times", berth.memory_mib / bare.memory_mib, at_most=1.25)
    report.target("CPU per idle sandbox", "% of a core", berth.core_percent, at_most=0.5)
