"""A pool hit for an organization whose key is on a PKCS#11 token, against one under the server's key file."""

import contextlib
import copy
import os
from collections.abc import Iterator
from pathlib import Path

from .. import host
from ..client import Client
from ..lab import Lab, interleave
from ..report import Report
from ..server import Server
from .start import pool_hits

MODULE = Path("/usr/lib/softhsm/libsofthsm2.so")
PIN = "123456"


@contextlib.contextmanager
def token(directory: Path) -> Iterator[str]:
    """Gives the definition of a provider with the key `bench`, for servers that start in the block."""
    (directory / "tokens").mkdir(parents=True)
    (directory / "pin").write_text(PIN)
    (directory / "settings").write_text(f"directories.tokendir = {directory}/tokens\n")
    before = os.environ.copy()
    os.environ["SOFTHSM2_CONF"] = str(directory / "settings")
    try:
        host.run(
            "softhsm2-util", "--init-token", "--free", "--label=bench", f"--pin={PIN}", f"--so-pin={PIN}"
        )
        key = ["--keygen", "--key-type=AES:32", "--label=bench", "--sensitive"]
        host.run("pkcs11-tool", "--module", MODULE, "--token-label=bench", "--login", f"--pin={PIN}", *key)
        yield f"pkcs11 module={MODULE} token=bench pin_file={directory}/pin"
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextlib.contextmanager
def organization(server: Server, name: str, **key: str) -> Iterator[Server]:
    """The same server, as a new organization sees it."""
    path = f"/v1/admin/organizations/{name}"
    server.api.call("POST /v1/admin/organizations", {"name": name, "encryption_key": key})
    secret = server.api.call(f"POST {path}/api-keys", {"name": "bench"})["secret"]
    tenant = copy.copy(server)
    tenant.api = Client((server.data_dir / "url").read_text().strip(), secret)
    with contextlib.closing(tenant.api):
        yield tenant
    server.api.call(f"DELETE {path}")


def measure(lab: Lab, report: Report) -> None:
    if not (MODULE.exists() and host.find_program("softhsm2-util") and host.find_program("pkcs11-tool")):
        report.notes.append("A PKCS#11 key was not timed: install `softhsm2` and `opensc`.")
        return
    with (
        token(lab.directory / "token") as provider,
        lab.server(pool_size=1, server_log_level="debug", key_providers_token=provider) as server,
        organization(server, "plain", provider="default") as plain,
        organization(server, "held", provider="token", key="bench") as held,
    ):
        host.wait_until(server.pool_is_full, "the pool to fill")
        samples = interleave(
            {"plain": pool_hits(plain), "held": pool_hits(held)}, lab.sizes.starts, unrecorded=1
        )

    default = report.timing("Create and `true`, pool hit, default key", samples["plain"])
    pkcs11 = report.timing("Create and `true`, pool hit, PKCS#11 key", samples["held"])
    report.target("Pool hit with a PKCS#11 key, against the default", "times", pkcs11 / default, at_most=1.1)
