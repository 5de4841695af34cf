"""The tests of the gateway take the mocks' logs as evidence, so the mocks are tested too."""

import socket
import sys

import httpx
import psutil
import pytest
from harness.network import NEAR_ADDRESS, Response, far

QUERY = b"id\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1"


def test_has_no_uplink():
    assert set(psutil.net_if_addrs()) == {"lo", "near"}
    with far():
        assert {name for _, name in socket.if_nameindex()} == {"lo", "far"}


@pytest.mark.parametrize("address", [None, "198.51.100.255", "2001:db8:5::1", "10.77.0.1"])
def test_an_origin_answers_on_any_address(network, address):
    origin = network.origin(address=address, handler=lambda request: Response(iter([request.body, b"!"])))
    with httpx.Client(verify=network.authority.client_context(), trust_env=False) as client:
        assert [client.post(origin.url + path, content=iter([b"hi"])).text for path in ("/a", "/b")] == [
            "hi!"
        ] * 2
    assert [request.path for request in origin.requests] == ["/a", "/b"]
    assert len(origin.connections) == 1


def test_a_listener_logs_the_peer_and_the_name(network):
    server = network.tcp("a.test", port=5432, tls=True)
    plain = socket.create_connection((server.address, 5432))
    with network.authority.client_context().wrap_socket(plain, server_hostname="a.test") as stream:
        stream.sendall(b"x")
        assert stream.recv(1) == b"x"
    assert [(each.peer, each.sni) for each in server.connections] == [(NEAR_ADDRESS, "a.test")]


def test_the_resolver_follows_its_records(network):
    where = (network.resolver.address, 53)
    network.point("a.test", "198.51.100.1")
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(QUERY, where)
        assert udp.recv(512).endswith(bytes([198, 51, 100, 1]))
    network.point("a.test", "198.51.100.2")
    with socket.create_connection(where) as tcp:
        tcp.sendall(len(QUERY).to_bytes(2) + QUERY)
        assert tcp.recv(512).endswith(bytes([198, 51, 100, 2]))
    assert network.queries == [("a.test", "A", "udp"), ("a.test", "A", "tcp")]


def test_a_program_runs_at_the_far_end(network, tmp_path):
    (tmp_path / "page").write_text("far")
    address = network.host()
    network.run(sys.executable, "-m", "http.server", "-b", address, "80", cwd=tmp_path, listens=(address, 80))
    assert httpx.get(f"http://{address}/page", trust_env=False).text == "far"
