"""Many forks that together dirty twice the memory that the server may use."""

import collections
import functools
import time
from concurrent.futures import ThreadPoolExecutor

from ..client import HttpError
from ..host import MIB, TIMEOUT_S, BenchError
from ..lab import Lab
from ..report import Report
from ..server import Server
from ..subject import MARK, SHM_MIB, SMALL_MIB, Subject

CAPACITY_PER_FORK_MIB = 16
SQUEEZE = 2
# So that the forks get in, and it is their real use of memory that must be dealt with.
OVERCOMMIT = 100
CLIENTS = 4
# The forks that are in use at one time must fit with room to spare, or they would only suspend one another.
IN_USE_SHARE = 4
RETRY_S = 0.2
# Suspended in the middle of a command, and not woken while memory is short.
TRY_AGAIN = (409, 503)
OUTCOMES = ("Running", "Suspended", "Refused", "Lost")


def insist(server: Server, sandbox: str, script: str) -> str:
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return server.run(sandbox, "flock", MARK, "sh", "-ec", script)
        except HttpError as refusal:
            if refusal.status not in TRY_AGAIN or time.monotonic() > deadline or fault(server, sandbox):
                raise
        time.sleep(RETRY_S)


def fault(server: Server, sandbox: str) -> str | None:
    found = server.api.call(f"GET /v1/sandboxes/{sandbox}")
    return "it failed" if found["state"] == "failed" else found["recovered_from"] and "it was recovered"


def dirty(shared: Server, size_mib: int, child: str) -> str | None:
    """Gives what went wrong, if anything. A command that is cut off goes on after the wake, and only once."""
    fill = f"head -c {size_mib * MIB} /dev/urandom >/dev/shm/own; printf {child} >>/dev/shm/own"
    with shared.for_thread() as server:
        try:
            insist(server, child, f"test -e /dev/shm/own || {{ {fill}; }}")
        except BenchError as error:
            return str(error)
    return None


def examine(shared: Server, child: str) -> str | None:
    """Wakes it if need be, and then deletes it. Gives what is wrong with it, if anything."""
    with shared.for_thread() as server:
        try:
            end = insist(server, child, f"tail -c {len(child)} /dev/shm/own")
            problem = fault(server, child) or (None if end == child else "its memory has changed")
        except BenchError as error:
            problem = str(error)
        server.delete(child)
    return problem


def measure(lab: Lab, report: Report) -> None:
    count = lab.sizes.crowd
    capacity_mib = max(lab.guest.memory_mib, count * CAPACITY_PER_FORK_MIB)
    each_mib = min(SQUEEZE * capacity_mib // count, SHM_MIB)
    with lab.server(capacity_memory_mib=capacity_mib, capacity_overcommit=OVERCOMMIT) as server:
        source = Subject(server)
        source.dirty_to(SMALL_MIB)
        children, errors = server.try_fork(source.id, count, snapshot_interval="60s")
        clients = ThreadPoolExecutor(max(1, min(CLIENTS, capacity_mib // IN_USE_SHARE // each_mib)))
        try:
            dirtied = list(clients.map(functools.partial(dirty, server, each_mib), children))
            states = [server.api.call(f"GET /v1/sandboxes/{child}")["state"] for child in children]
            examined = list(clients.map(functools.partial(examine, server), children))
        finally:
            clients.shutdown(wait=False, cancel_futures=True)

    problems = [str(error) for error in errors if error["code"] != "capacity_unavailable"]
    tally = collections.Counter(Refused=len(errors) - len(problems))
    for state, early, late in zip(states, dirtied, examined, strict=True):
        if problem := early or late:
            problems.append(problem)
        else:
            tally["Running" if state == "running" else "Suspended"] += 1
    tally["Lost"] = len(problems)
    if tally["Running"] == count:
        raise BenchError(f"{count} forks never made the server short of memory; raise --crowd")

    name = f"{count} forks that each dirty {each_mib} MiB, in {capacity_mib} MiB"
    report.reading("Forks", name, {outcome: tally[outcome] for outcome in OUTCOMES})
    report.target(f"{name}: lost", "forks", len(problems), at_most=0)
    if problems:
        report.notes.append(f"The first fork that was lost: {problems[0]}")
