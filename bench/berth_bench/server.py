"""The product, as a user runs it: `berth serve` and its HTTP API."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .client import Client, HttpError
from .host import BenchError, note_log, wait_until

# These say what the host offers. The user's other settings would change what is measured.
HOST_SETTINGS = ("BERTH_CACHE_", "BERTH_IMAGE_", "BERTH_VMM_")
# With an empty cache, the server first builds the template.
READY_TIMEOUT_S = 1800


def environment(**settings: object) -> dict[str, str]:
    """Ours, in which pool_size=0 becomes BERTH_POOL_SIZE=0."""
    variables = {f"BERTH_{name.upper()}": str(value) for name, value in settings.items()}
    for name, value in os.environ.items():
        if name.startswith(HOST_SETTINGS) or not name.startswith("BERTH_"):
            variables[name] = value
    return variables


class Server:
    def __init__(self, pid: int, data_dir: Path, log: Path) -> None:
        self.pid = pid
        self.log = log
        self.sandboxes: set[str] = set()
        self._data_dir = data_dir
        self.api = self.connect()

    def connect(self) -> Client:
        return Client(*((self._data_dir / name).read_text().strip() for name in ("url", "api-key")))

    def is_ready(self) -> bool:
        try:
            self.api.call("GET /healthz")
        except HttpError as refusal:
            if json.loads(refusal.body)["retryable"]:
                return False
            raise
        return True

    def _operate(self, request: str) -> str:
        answer = self.api.call(request)
        if answer.get("operation", {}).get("state") != "succeeded":
            raise BenchError(f"{request} did not succeed: {answer}")
        return str(answer["sandbox_id"])

    def create(self) -> str:
        sandbox = self._operate("POST /v1/sandboxes")
        self.sandboxes.add(sandbox)
        return sandbox

    def delete(self, sandbox: str) -> None:
        self.sandboxes.remove(self._operate(f"DELETE /v1/sandboxes/{sandbox}"))

    def run(self, sandbox: str, *argv: str, **fields: str) -> str:
        result = self.api.call(f"POST /v1/sandboxes/{sandbox}:exec", {"command": argv, **fields})
        if result["exit_code"] != 0:
            raise BenchError(f"{argv} failed in a sandbox: {result}")
        return str(result["stdout"])

    def check_origin(self, sandbox: str, origin: str) -> None:
        """`origin` is "the pool" or "its base"."""
        if f"{sandbox} started from {origin}" not in self.log.read_text():
            raise BenchError(f"the server's log does not say that {sandbox} started from {origin}")

    def pool_is_full(self) -> bool:
        """Needs the debug log."""
        news = re.findall(r"started from the pool|\d+ of \d+ ready", self.log.read_text())
        return bool(news and re.fullmatch(r"(\d+) of \1 ready", news[-1]))


@contextlib.contextmanager
def serve(berth: Path, data_dir: Path, **settings: object) -> Iterator[Server]:
    """A server that is ready. After a failure its sandboxes are left for host.end_children()."""
    log, url = data_dir.with_suffix(".log"), data_dir / "url"
    url.unlink(missing_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(
            [berth, "serve", "--data-dir", data_dir, "--listen", "127.0.0.1:0"],
            # Our connection rests for as long as another measure takes.
            env=environment(server_client_timeout="1h", **settings),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until(lambda: url.exists() or process.poll() is not None, "the server to listen")
        if process.returncode is not None:
            raise BenchError(f"the server ended with status {process.returncode}")
        server = Server(process.pid, data_dir, log)
        with contextlib.closing(server.api):
            wait_until(server.is_ready, "the server to be ready", READY_TIMEOUT_S)
            yield server
            for sandbox in list(server.sandboxes):
                server.delete(sandbox)
    except (BenchError, OSError) as error:
        note_log(error, "The server's", log)
        raise
    finally:
        process.terminate()
        process.wait()
