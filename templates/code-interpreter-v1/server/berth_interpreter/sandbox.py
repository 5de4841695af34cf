"""The sandbox that this is now. The server was started before it existed, and a fork changes it again."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sandbox:
    boot_id: bytes
    environment: dict[str, str]


_known = Sandbox(b"", {})


def unpack_variables(packed: bytes) -> dict[str, str]:
    """Each is NAME=value and a NUL."""
    return dict(entry.split("=", 1) for entry in os.fsdecode(packed).split("\0") if "=" in entry)


def current() -> Sandbox:
    global _known
    with open("/proc/sys/kernel/random/boot_id", "rb", buffering=0) as file:
        boot_id = file.read()
    if boot_id != _known.boot_id:
        own = {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": Path("/etc/machine-id").read_text().strip()}
        given = unpack_variables(Path("/run/berth/environment").read_bytes())
        _known = Sandbox(boot_id, os.environ | own | given)
    return _known
