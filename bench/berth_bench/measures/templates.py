"""Building a template, building it again, and creating from it beside `base`."""

import io
import re
import shutil
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

from .. import host
from ..host import BenchError
from ..lab import SETTLE_S, Lab, Sampler, Stopwatch, interleave
from ..report import Report
from ..server import Server
from .start import create_and_run

NAME = "built"
# From scratch, so that every block of its disk is read from the store.
DOCKERFILE = """\
FROM scratch
ADD root.tar /
RUN ["/bin/busybox", "--install", "-s", "/bin"]
WORKDIR /app
RUN head -c 16777216 /dev/urandom >data
"""


def make_context(directory: Path) -> Path:
    busybox = shutil.which("busybox")
    if not busybox:
        raise BenchError("busybox is not installed; scripts/packages.txt names its package")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add(busybox, "bin/busybox")
    directory.mkdir()
    (directory / "root.tar").write_bytes(archive.getvalue())
    (directory / "Dockerfile").write_text(DOCKERFILE)
    return directory


def time_build(lab: Lab, server: Server, context: Path) -> float:
    time.sleep(SETTLE_S)
    with Stopwatch() as watch:
        host.run(lab.berth, "template", "build", "-q", "-t", NAME, "--data-dir", server.data_dir, context)
    return watch.ms


def refills(server: Server, template: str) -> int:
    return len(re.findall(rf"pool of {template} .*: 1 of 1 ready", server.log.read_text()))


def more_refills(server: Server, template: str) -> Callable[[], bool]:
    before = refills(server, template)
    return lambda: refills(server, template) > before


def pool_hits(server: Server, template: str) -> Sampler:
    while True:
        refilled = more_refills(server, template)
        elapsed_ms = create_and_run(server, "the pool", template)
        host.wait_until(refilled, "the pool to refill")
        yield elapsed_ms


def pool_off(server: Server, template: str) -> Sampler:
    while True:
        yield create_and_run(server, "its base", template)


def measure(lab: Lab, report: Report) -> None:
    context = make_context(lab.directory / "context")
    with lab.server() as plain, lab.server(pool_size=1, server_log_level="debug") as pooled:
        time_build(lab, pooled, context)
        pooled.api.call(f"PATCH /v1/templates/{NAME}", {"pool_size": 1})
        host.wait_until(lambda: bool(refills(pooled, NAME) and refills(pooled, "base")), "the pools to fill")
        builds = [time_build(lab, plain, context) for _ in range(1 + lab.sizes.starts)]
        samplers = {
            f"{template}, {case}": sampler(server, template)
            for template in ("base", NAME)
            for case, sampler, server in (("pool hit", pool_hits, pooled), ("pool off", pool_off, plain))
        }
        samples = interleave(samplers, lab.sizes.starts, unrecorded=1)
        # Other groups use these data directories.
        for server in (plain, pooled):
            server.api.call(f"DELETE /v1/templates/{NAME}")

    first = report.timing("`berth template build`, the first time", builds[:1])
    again = report.timing("`berth template build`, nothing changed", builds[1:])
    report.target("A rebuild with nothing changed", "first builds", again / first, at_most=0.05)
    for case in ("pool hit", "pool off"):
        base = report.timing(f"Create and `true`, `base`, {case}", samples[f"base, {case}"])
        built = report.timing(f"Create and `true`, a built template, {case}", samples[f"{NAME}, {case}"])
        report.target(f"Create from a built template, {case}", "`base`", built / base, at_most=1.2)
