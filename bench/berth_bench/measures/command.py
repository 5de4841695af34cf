"""`true` in a machine that is already running."""

from collections.abc import Callable

from ..baseline import Baseline
from ..lab import Lab, Sampler, Stopwatch, interleave
from ..report import Report
from ..server import Server

# No two guests run at quite the same speed, so the samples come from several of each kind.
PAIRS = 4
UNRECORDED_ROUNDS = 20


def repeat(action: Callable[[], object]) -> Sampler:
    while True:
        with Stopwatch() as watch:
            action()
        yield watch.ms


def sample_pair(server: Server, baseline: Baseline, rounds: int) -> dict[str, list[float]]:
    sandbox = server.create()
    with baseline.running() as machine:
        samplers = {
            "api": repeat(lambda: server.run(sandbox, "true")),
            "agent": repeat(lambda: machine.agent.run("true")),
            "http": repeat(lambda: server.api.call("GET /healthz")),
        }
        samples = interleave(samplers, rounds, UNRECORDED_ROUNDS)
    server.delete(sandbox)
    return samples


def measure(lab: Lab, report: Report) -> None:
    with lab.baseline() as baseline, lab.server() as server:
        pairs = [sample_pair(server, baseline, -(-lab.sizes.commands // PAIRS)) for _ in range(PAIRS)]
    samples = {name: [sample for pair in pairs for sample in pair[name]] for name in pairs[0]}

    api = report.timing("`true` in a running sandbox", samples["api"])
    agent = report.timing("`true` sent straight to the agent", samples["agent"])
    report.target("`true` in a running sandbox, over the agent's own time", "ms", api - agent, at_most=2)
    report.timing("`GET /healthz`: the client and HTTP alone", samples["http"])
