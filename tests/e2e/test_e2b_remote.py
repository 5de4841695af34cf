"""Clients on other machines: over the server's own TLS and HTTP/2, and through a reverse proxy."""

import importlib.metadata
import json
import socket
import sys

import httpx
import pytest
from h2.errors import ErrorCodes
from harness import Server
from harness.e2b_env import e2b_variables, run_client
from harness.http2 import Http2
from harness.javascript import CLIENTS, run_javascript
from harness.network import NEAR_ADDRESS
from harness.remote import API_HOST, SANDBOX_DOMAIN, resolving, start_proxy, trusting

MAX_CONNECTIONS = 150


def tour(network, variables):
    argv = [*resolving(network), sys.executable, CLIENTS / "tour.py", "https"]
    assert run_client(argv, variables | trusting(network)).stdout == f"{importlib.metadata.version('e2b')}\n"


def test_through_a_reverse_proxy(network, new_server):
    url = f"https://{API_HOST}"
    server = new_server(
        listen=f"{NEAR_ADDRESS}:0", server_public_url=url, server_sandbox_domain=SANDBOX_DOMAIN, pool_size=0
    )
    start_proxy(network, server)
    urls = dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), url)
    variables = e2b_variables(server) | urls | {"E2B_DOMAIN": SANDBOX_DOMAIN}
    tour(network, variables)
    with httpx.Client(base_url=server.url, headers={"X-API-KEY": server.key}) as inner:
        assert inner.get(f"/templates/any/files/{'1' * 64}").json()["url"].startswith(f"{url}/")


@pytest.fixture(scope="module")
def server(module_network):
    authority = module_network.authority
    cert, key = authority.issue("127.0.0.1", f"*.{SANDBOX_DOMAIN}")
    module_network.point(f"*.{SANDBOX_DOMAIN}", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Server(
        verify=authority.client_context(),
        listen=f"127.0.0.1:{port}",
        server_tls_cert=cert,
        server_tls_key=key,
        server_sandbox_domain=f"{SANDBOX_DOMAIN}:{port}",
        server_max_connections=MAX_CONNECTIONS,
        pool_size=0,
    ) as secure:
        yield secure


def test_python_reaches_each_sandbox_by_its_own_host_name(server, network):
    variables = e2b_variables(server)
    del variables["E2B_SANDBOX_URL"]
    tour(network, variables)


def test_javascript_over_tls(server, network):
    assert " pass 9\n" in run_javascript(CLIENTS / "envd.mjs", e2b_variables(server) | trusting(network))


@pytest.fixture
def dial(server, network):
    context = network.authority.client_context()
    context.set_alpn_protocols(["h2", "http/1.1"])

    def dial():
        plain = socket.create_connection(("127.0.0.1", server.api.base_url.port), 60)
        stream = context.wrap_socket(plain, server_hostname="127.0.0.1")
        assert stream.selected_alpn_protocol() == "h2"
        return network.enter_context(Http2(stream, "127.0.0.1"))

    return dial


def test_http2_is_bounded_and_its_idle_connections_make_room(server, dial):
    busy, idle = dial(), dial()
    assert idle.ask(target="/healthz").headers["Date"].endswith(" GMT")
    assert busy.ask(target="/healthz").status == 200
    headers = {"X-API-KEY": server.key}
    unfinished = [busy.send("POST", "/sandboxes", headers, end=False) for _ in range(MAX_CONNECTIONS)]
    assert busy.ask(target="/healthz").reset == ErrorCodes.REFUSED_STREAM

    for _ in range(MAX_CONNECTIONS):
        dial().until(lambda: True)
    with pytest.raises(OSError):
        idle.until(lambda: False)
    for number in unfinished:
        busy.send_body(number, b"{}", end=True)
        assert "templateID" in json.loads(busy.finish(number).body)["message"]
