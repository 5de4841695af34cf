"""What the gateway costs, beside a direct connection to the same origin."""

import contextlib
import statistics
import subprocess
from collections.abc import Iterator

from .. import host
from ..host import MIB, BenchError
from ..lab import Lab, Sampler, interleave
from ..report import Report
from .start import pool_hits, warm_continues

ROUTES = {
    "direct": "TLS, direct",
    "passed": "TLS, passed through",
    "intercepted": "TLS, intercepted with injection",
    "direct-plain": "No TLS, direct",
    "passed-plain": "No TLS, passed through",
}
DOWNLOADS = 7
# Each download is this share of --stream-mib.
DOWNLOAD_SHARE = 4
SMALL_BYTES = 1024
UNRECORDED_REQUESTS = 20
POLICY = {
    "egress": {"allow": [{"domain": "api.example.com"}, {"wildcard_domain": "*.example.org"}]},
    "credentials": [{"host": "api.example.com", "headers": {"Authorization": "Bearer ${secret.bench}"}}],
}


class Driver:
    """See drive_gateway.c."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._orders, self._answers = process.stdin, process.stdout
        self.cpu_ms: dict[str, list[float]] = {}

    def downloads(self, route: str, size: int, connection: str) -> Sampler:
        self.cpu_ms[route] = []
        while True:
            print(route, size, connection, file=self._orders, flush=True)
            if not (answer := self._answers.readline()):
                raise BenchError("drive-gateway has ended")
            elapsed_ms, cpu_ms = map(float, answer.split())
            self.cpu_ms[route].append(cpu_ms)
            yield elapsed_ms


@contextlib.contextmanager
def driving(lab: Lab) -> Iterator[Driver]:
    argv = [lab.drive_gateway, lab.directory]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Driver(process)


def measure_throughput(driver: Driver, size_mib: int, report: Report) -> None:
    samplers = {route: driver.downloads(route, size_mib * MIB, "open") for route in ROUTES}
    samples = interleave(samplers, DOWNLOADS, unrecorded=1)
    rates = {route: size_mib / statistics.median(samples[route]) * 1000 for route in ROUTES}
    for route, title in ROUTES.items():
        cpu_s = statistics.median(driver.cpu_ms[route][1:]) / 1000 * 1024 / size_mib
        columns = {"MiB/s": rates[route], "CPU of all three, s per GiB": cpu_s}
        report.reading(f"Download of {size_mib} MiB", title, columns)
    for route, least in (("passed", 70), ("intercepted", 35)):
        share = 100 * rates[route] / rates["direct"]
        report.target(f"Throughput: {ROUTES[route]}", "% of direct", share, at_least=least)


def measure_latency(driver: Driver, rounds: int, report: Report) -> None:
    for connection, where, most in (("open", "an open", 0.3), ("new", "a new", 3)):
        routes = ("direct", "intercepted")
        samplers = {route: driver.downloads(route, SMALL_BYTES, connection) for route in routes}
        samples = interleave(samplers, rounds, UNRECORDED_REQUESTS)
        direct, intercepted = (
            report.timing(f"Request on {where} connection, {route}", samples[route]) for route in routes
        )
        name = f"Added to a request on {where} intercepted connection"
        report.target(name, "ms", intercepted - direct, at_most=most)


def measure_start(lab: Lab, report: Report) -> None:
    with (
        lab.baseline() as baseline,
        lab.server(pool_size=1, server_log_level="debug") as server,
        contextlib.ExitStack() as warm_guest,
    ):
        server.api.call("PUT /v1/secrets/bench", {"value": "sk-for-the-benchmark"})
        host.wait_until(server.pool_is_full, "the pool to fill")
        samplers = {
            "hit": pool_hits(server, network_policy=POLICY),
            "W": warm_continues(baseline, warm_guest),
        }
        samples = interleave(samplers, -(-lab.sizes.starts // 3), unrecorded=1)
    name = "Create and `true`, pool hit, with a policy and a credential"
    hit = report.timing(name, samples["hit"])
    report.target(name, "W", hit / report.timing("W, beside that", samples["W"]), at_most=2)


def measure(lab: Lab, report: Report) -> None:
    with driving(lab) as driver:
        measure_throughput(driver, -(-lab.sizes.stream_mib // DOWNLOAD_SHARE), report)
        measure_latency(driver, lab.sizes.commands, report)
    measure_start(lab, report)
