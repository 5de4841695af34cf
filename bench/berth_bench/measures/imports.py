"""Importing a container image from a registry, beside `umoci unpack` and `mke2fs -d`."""

import contextlib
import io
import json
import os
import random
import shutil
import socket
import subprocess
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path

from .. import host
from ..client import events
from ..host import MIB, BenchError
from ..lab import Lab, Stopwatch
from ..report import Report
from ..server import Server
from .streams import RESET_PEAK

LAYERS = 4
# Most files are small, and most bytes are in large ones.
FILE_SIZES = [600] * 40 + [6_000] * 40 + [60_000] * 18 + [600_000, 4_000_000]
# Bytes of 3 bits each compress about as well as programs do.
EIGHT_VALUES = bytes(range(8)) * 32
SMALL_SHARE = 8
FLAT_MIB = 16
SAMPLE_INTERVAL_S = 0.05
BOOT_STEP = "start the template"


def program(name: str) -> str:
    if path := host.find_program(name):
        return path
    raise BenchError(f"{name} is not installed; scripts/packages.txt lists its package")


def make_image(layout: Path, size_mib: int) -> str:
    """No two files are alike, so the store can share nothing."""
    image, tar, dice = f"{layout}:{size_mib}", layout.with_suffix(".tar"), random.Random(size_mib)
    host.run(program("umoci"), "new", "--image", image)
    for number in range(LAYERS):
        with tarfile.open(tar, "w") as layer:
            while layer.offset < size_mib * MIB // LAYERS:
                member = tarfile.TarInfo(f"{number}/{len(layer.getmembers()) // 20}/{layer.offset}")
                member.size = dice.choice(FILE_SIZES)
                layer.addfile(member, io.BytesIO(dice.randbytes(member.size).translate(EIGHT_VALUES)))
        host.run(program("umoci"), "raw", "add-layer", "--image", image, tar)
    tar.unlink()
    return image


@contextlib.contextmanager
def registry(directory: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    name, config = f"127.0.0.1:{address[1]}", directory / "registry.json"
    storage = {"filesystem": {"rootdirectory": str(directory / "registry")}}
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": name}}))

    def listens() -> bool:
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    argv = [program("docker-registry"), "serve", str(config)]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            host.wait_until(listens, "the registry to listen")
            yield name
        finally:
            process.kill()


def peak_mib(pid: int) -> float:
    return host.sizes_mib(Path(f"/proc/{pid}/status").read_text())["VmHWM"]


@contextlib.contextmanager
def peaks(server: Server) -> Iterator[dict[str, float]]:
    """The confined process takes its peak with it when it ends, so that one is sampled."""
    found, ended = {"Server": 0.0, "Unpacker": 0.0}, threading.Event()

    def sample() -> None:
        while not ended.wait(SAMPLE_INTERVAL_S):
            for pid in host.children().get(server.pid, []):
                with contextlib.suppress(OSError, KeyError):
                    if Path(f"/proc/{pid}/cmdline").read_bytes() == b"berth\0unpack\0":
                        found["Unpacker"] = peak_mib(pid)

    Path(f"/proc/{server.pid}/clear_refs").write_text(RESET_PEAK)
    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield found
        found["Server"] = peak_mib(server.pid)
    finally:
        ended.set()
        sampler.join()


def import_image(server: Server, reference: str) -> tuple[float, dict[str, float]]:
    """Until the disk is sealed in the store, and the build goes on to boot it."""
    os.sync()
    with contextlib.closing(server.connect()) as client, peaks(server) as memory, Stopwatch() as watch:
        build = client.call("POST /v1/templates/imported/builds", {"from": {"image": reference}})["id"]
        log = events(client.stream(f"GET /v1/builds/{build}/logs", None, "Accept: text/event-stream\r\n"))
        booting = any(BOOT_STEP in entry.get("text", "") for entry in log)
    outcome = server.api.call(f"POST /v1/builds/{build}:cancel" if booting else f"GET /v1/builds/{build}")
    if not booting:
        raise BenchError(f"importing {reference} failed: {outcome}")
    return watch.ms, memory


def unpack_image(image: str, size_mib: int, directory: Path) -> float:
    bundle, disk = directory / "bundle", directory / "disk.ext4"
    rootless = ["--rootless"] if os.geteuid() != 0 else []
    os.sync()
    with Stopwatch() as watch:
        host.run(program("umoci"), "unpack", *rootless, "--image", image, bundle)
        host.run(
            program("mke2fs"), "-q", "-t", "ext4", "-d", bundle / "rootfs", disk, f"{2 * size_mib + 64}M"
        )
    shutil.rmtree(bundle)
    disk.unlink()
    return watch.ms


def measure(lab: Lab, report: Report) -> None:
    full_mib, directory = lab.sizes.image_mib, lab.directory / "import"
    host.run(program("umoci"), "init", "--layout", directory / "layout")
    totals_mib = []
    with registry(directory) as name:
        for size_mib in full_mib // SMALL_SHARE, full_mib:
            image, reference = make_image(directory / "layout", size_mib), f"{name}/image:{size_mib}"
            copy = ["--insecure-policy", "copy", "--dest-tls-verify=false", f"oci:{image}"]
            host.run(program("skopeo"), *copy, f"docker://{reference}")
            with lab.server(egress_allow_private="127.0.0.1", registry_plain_http=name) as server:
                ours_ms, memory = import_image(server, reference)
            report.reading("Import: peak RSS, MiB", f"{size_mib} MiB", memory)
            totals_mib.append(sum(memory.values()))
    theirs_ms = unpack_image(image, full_mib, directory)
    shutil.rmtree(directory)

    what = f"Import of a {full_mib} MiB image"
    report.reading(
        "Import, s", f"{full_mib} MiB", {"Berth": ours_ms / 1000, "umoci and mke2fs": theirs_ms / 1000}
    )
    report.target(f"{what}, against umoci and mke2fs", "times", ours_ms / theirs_ms, at_most=1.5)
    growth_mib = totals_mib[1] - totals_mib[0]
    report.target(f"{what}: more memory than for an eighth of it", "MiB", growth_mib, at_most=FLAT_MIB)
