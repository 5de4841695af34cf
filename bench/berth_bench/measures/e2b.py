"""E2B's dialect beside the native API, and the code interpreter's first cell.

Both sides are timed with the bench's own client, on one kept connection. It sends the requests that E2B's SDK
does, so the figures leave out the time that the SDK itself takes in its own process."""

import json
import struct
import time
import uuid
from collections.abc import Callable

from .. import host
from ..host import BenchError
from ..lab import SETTLE_S, Lab, Sampler, Stopwatch, interleave
from ..report import Report
from ..server import Server

INTERPRETER = "code-interpreter-v1"
COMMAND = ("/bin/bash", "-l", "-c", "true")


def create(server: Server, template: str) -> tuple[str, str]:
    """Gives the native id, and the headers that lead to the sandbox but for the port's number."""
    fields = {"templateID": template, "timeout": 300, "metadata": {}, "envVars": {}}
    made = server.api.call("POST /v2/sandboxes", fields)
    sandbox = f"sbx_{uuid.UUID(made['sandboxID'])}"
    server.sandboxes.add(sandbox)
    return sandbox, f"E2b-Sandbox-Id: {made['sandboxID']}\r\nX-Access-Token: {made['envdAccessToken']}\r\n"


def run_natively(server: Server) -> str:
    sandbox = server.create()
    server.run(sandbox, *COMMAND)
    return sandbox


def run_through_envd(server: Server) -> str:
    sandbox, route = create(server, "base")
    message = json.dumps({"process": {"cmd": COMMAND[0], "args": COMMAND[1:]}, "stdin": False}).encode()
    headers = f"{route}E2b-Sandbox-Port: 49983\r\nContent-Type: application/connect+json\r\n"
    frame = struct.pack(">BI", 0, len(message)) + message
    answer = b"".join(server.api.send("POST /process.Process/Start", frame, headers))
    if b'"exit status 0"' not in answer:
        raise BenchError(f"`true` failed through envd: {answer!r}")
    return sandbox


def run_cell(server: Server, route: str) -> float:
    with Stopwatch() as watch:
        answer = server.api.stream("POST /execute", {"code": "1+1"}, f"{route}E2b-Sandbox-Port: 49999\r\n")
        events = [json.loads(line) for line in b"".join(answer).splitlines()]
    if [event["text"] for event in events if event["type"] == "result"] != ["2"]:
        raise BenchError(f"1+1 gave {events}")
    return watch.ms


def finish_pool_hit(server: Server, sandbox: str) -> None:
    server.check_origin(sandbox, "the pool")
    server.delete(sandbox)
    host.wait_until(server.pool_is_full, "the pool to refill")


def pool_hits(server: Server, create_and_run: Callable[[Server], str]) -> Sampler:
    while True:
        time.sleep(SETTLE_S)
        with Stopwatch() as watch:
            sandbox = create_and_run(server)
        finish_pool_hit(server, sandbox)
        yield watch.ms


def sample_interpreter(server: Server) -> tuple[float, float, float]:
    """The second cell comes at once, since the pool's refill holds back only briefly."""
    time.sleep(SETTLE_S)
    with Stopwatch() as watch:
        sandbox, route = create(server, INTERPRETER)
    times = watch.ms, run_cell(server, route), run_cell(server, route)
    finish_pool_hit(server, sandbox)
    return times


def measure(lab: Lab, report: Report) -> None:
    with lab.server(pool_size=1, server_log_level="debug") as server:
        host.wait_until(server.pool_is_full, "the pool to fill")
        samplers = {"native": pool_hits(server, run_natively), "e2b": pool_hits(server, run_through_envd)}
        samples = interleave(samplers, lab.sizes.starts, unrecorded=1)

        server.delete(server.create(template=INTERPRETER))
        host.wait_until(lambda: f"pool of {INTERPRETER}" in server.log.read_text(), "the interpreter's pool")
        rounds = [sample_interpreter(server) for _ in range(1 + lab.sizes.starts)][1:]

    native = report.timing("Create and `bash -l -c true`, native API, pool hit", samples["native"])
    e2b = report.timing('`Sandbox.create()` and `commands.run("true")`, pool hit', samples["e2b"])
    report.target("E2B's create and command, over the native API's", "ms", e2b - native, at_most=5)
    names = (
        f"`Sandbox.create()` of `{INTERPRETER}`, pool hit",
        'First `run_code("1+1")`',
        'Second `run_code("1+1")`',
    )
    for name, taken in zip(names, zip(*rounds, strict=True), strict=True):
        report.timing(name, list(taken))
