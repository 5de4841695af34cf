"""The network that the tests' sandboxes see: mocks, and nothing else. Every Server resolves names with the
mock resolver and trusts the mock authority.

    def test_fetches(network, new_sandbox):
        origin = network.origin("api.example.test", handler=lambda request: {"path": request.path})
        new_sandbox(network_policy=...).sh(f"curl {origin.url}/x")
        assert [request.path for request in origin.requests] == ["/x"]
"""

import atexit
import itertools
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from . import namespaces, outside
from .authority import Authority
from .listener import Listener, echo
from .namespaces import NEAR_ADDRESS, PRIVATE_RANGE, far
from .origin import Origin, Request, Response, greet, pages
from .resolver import Resolver
from .waiting import wait_until

__all__ = [
    "NEAR_ADDRESS",
    "PRIVATE_RANGE",
    "Authority",
    "Network",
    "Request",
    "Response",
    "echo",
    "far",
    "pages",
]

RESOLVER_ADDRESS = "203.0.113.253"


def isolate():
    """Cuts this process off from the real network. Gives the settings that point a server at the mocks."""
    outside.start()
    atexit.register(outside.stop)
    namespaces.enter()
    directory = Path(tempfile.mkdtemp(prefix="berth-mocks-"))
    atexit.register(shutil.rmtree, directory)
    Network.authority = Authority(directory)
    directory.chmod(0o755)
    Network.authority.path.chmod(0o644)
    Network.resolver = Resolver(RESOLVER_ADDRESS)
    return {"egress_resolver": f"{RESOLVER_ADDRESS}:53", "egress_ca_file": Network.authority.path}


class Network(ExitStack):
    """Starts mocks, and ends them and their names as its block ends.

    A mock that is given no address gets a new one of 203.0.113.0/24. Choose your own from 198.51.100.0/24,
    2001:db8::/32 or PRIVATE_RANGE."""

    resolver: Resolver
    authority: Authority
    _addresses = itertools.cycle(f"203.0.113.{number}" for number in range(16, 250))

    def __init__(self):
        super().__init__()
        self._first_query = len(self.resolver.queries)

    @property
    def queries(self):
        """What the resolver has been asked since this began."""
        return self.resolver.queries[self._first_query :]

    def point(self, name, *addresses):
        """Sets or changes what a name, or "*.zone", resolves to. Resolver says what a function does."""
        self.resolver.records[name] = addresses[0] if addresses and callable(addresses[0]) else addresses
        self.callback(self.resolver.records.pop, name, None)

    def host(self, *names, address=None):
        """An address that the names now resolve to. A first name that already has one keeps it."""
        known = self.resolver.records.get(names[0]) if names else None
        address = address or (known[0] if known and not callable(known) else next(self._addresses))
        for name in names:
            if self.resolver.records.get(name) != (address,):
                self.point(name, address)
        return address

    def origin(self, *names, handler=greet, tls=True, address=None, port=None):
        """An HTTP server. `tls` is True for a good certificate, False for none, or an SSLContext."""
        address = self.host(*names, address=address)
        if tls is True:
            tls = self.authority.server_context(*names, address)
        port = (443 if tls else 80) if port is None else port
        return self.enter_context(Origin(handler, (*names, address)[0], address, port, tls))

    def tcp(self, *names, port, serve=echo, tls=False, address=None):
        """A server of any protocol: serve(socket) has each connection. `tls` is as for origin()."""
        address = self.host(*names, address=address)
        if tls is True:
            tls = self.authority.server_context(*names, address, alpn=())
        return self.enter_context(Listener(serve, address, port, tls))

    def run(self, *argv, listens=None, **options):
        """Starts a program in the far namespace, with Popen's options. If `listens` is an address and a port,
        waits until a connection to it succeeds."""
        with far():
            process = self.enter_context(subprocess.Popen(argv, **{"stdin": subprocess.DEVNULL} | options))
        self.callback(process.kill)

        def accepts():
            assert process.poll() is None, f"{argv[0]} ended with status {process.returncode}"
            try:
                socket.create_connection(listens).close()
            except ConnectionRefusedError:
                return False
            return True

        if listens:
            wait_until(accepts, f"{argv[0]} to listen")
        return process
