"""What the end-to-end tests stand on: a real server, a checking client, and a handle on a sandbox."""

from .client import Client, Event, Output, collect, events, expect, expect_error
from .contract import check_schema
from .sandbox import Sandbox
from .server import BERTH, Server, cache_without_verdicts, clean_environment
from .waiting import wait_until

__all__ = [
    "BERTH",
    "Client",
    "Event",
    "Output",
    "Sandbox",
    "Server",
    "cache_without_verdicts",
    "check_schema",
    "clean_environment",
    "collect",
    "events",
    "expect",
    "expect_error",
    "wait_until",
]
