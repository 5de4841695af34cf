"""What no HTTP library would send. Each fault gets its own error, and a running sandbox never notices."""

import contextlib
import http.client
import json
import socket
import ssl
import time

import pytest
from harness import Server, check_schema, wait_until
from harness.certificate import make_certificate

MAX_CONNECTIONS = 12
HANG_SECONDS = 60
MIB = 1 << 20

GET = "GET /healthz HTTP/1.1\r\nHost: berth\r\n"
EXEC = "POST {sandbox}:exec HTTP/1.1\r\n{credentials}Content-Type: application/json\r\n"
UPLOAD = "PUT {sandbox}/files?path=/tmp/upload HTTP/1.1\r\n{credentials}"
CHUNKED = "Transfer-Encoding: chunked\r\n\r\n"
# If this is ever taken for a request, the sandbox is gone.
SMUGGLED = "DELETE {sandbox} HTTP/1.1\r\n{credentials}\r\n"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def server(certificate):
    trust = ssl.create_default_context(cafile=certificate[0])
    limits = {"server_client_timeout": "2s", "server_max_connections": MAX_CONNECTIONS}
    with Server(verify=trust, pool_size=0, **limits) as strict:
        yield strict


@pytest.fixture(scope="module")
def bystander(sandbox):
    return sandbox.sh("sleep 1d >/dev/null 2>&1 & echo $!").strip()


@pytest.fixture(autouse=True)
def unharmed(sandbox, bystander):
    yield
    assert sandbox.sh(f"cat /proc/{bystander}/comm") == "sleep\n"


@pytest.fixture
def dial(server, sandbox):
    """Opens a connection and sends text on it, with {sandbox} and {credentials} filled in."""
    with contextlib.ExitStack() as opened:

        def dial(text=""):
            address = (server.api.base_url.host, server.api.base_url.port)
            connection = opened.enter_context(socket.create_connection(address, HANG_SECONDS))
            credentials = f"Host: berth\r\nAuthorization: Bearer {server.key}\r\n"
            text = text.replace("{sandbox}", sandbox.path).replace("{credentials}", credentials)
            connection.sendall(text.encode("latin-1"))
            return connection

        yield dial


def receive(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response, json.loads(response.read())


def expect_refusal(connection, status, says, code="invalid_request"):
    """The error must be the last thing on the connection."""
    response, error = receive(connection)
    check_schema("Error", error)
    assert (response.status, error["code"]) == (status, code), error
    assert says in error["message"]
    assert response.headers["x-request-id"] == error["request_id"]
    assert response.headers["connection"] == "close"
    assert connection.recv(1) == b""
    return response


FAULTS = {
    "not HTTP": ("hello there\r\n", 400, "first line"),
    "space in path": ("GET /a b HTTP/1.1\r\nHost: berth\r\n\r\n", 400, "percent-encoded"),
    "broken escape": ("GET /%zz HTTP/1.1\r\nHost: berth\r\n\r\n", 400, "hex digits"),
    "NUL in query": ("GET /?a=%00 HTTP/1.1\r\nHost: berth\r\n\r\n", 400, "other than 00"),
    "unknown method": ("BREW / HTTP/1.1\r\nHost: berth\r\n\r\n", 501, "method"),
    "HTTP/2": ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "use HTTP/1.1"),
    "TLS": ("\x16\x03\x01\x02\x00", 400, "use http://"),
    "no host": ("GET /healthz HTTP/1.1\r\n\r\n", 400, "one Host"),
    "two hosts": (GET + "Host: other\r\n\r\n", 400, "one Host"),
    "bare LF": (GET + "A: b\n\r\n", 400, "CR LF"),
    "folding": (GET + "Transfer-Encoding:\r\n chunked\r\n\r\n", 400, "folded"),
    "control byte": (GET + "A: \0\r\n\r\n", 400, "0x00"),
    "space before colon": (EXEC + "Content-Length : 0\r\n\r\n", 400, "Name: value"),
    "two lengths": (EXEC + "Content-Length: 0\r\nContent-Length: 9\r\n\r\n", 400, "one Content-Length"),
    "negative length": (EXEC + "Content-Length: -1\r\n\r\n", 400, "in digits"),
    "length and chunks": (EXEC + "Content-Length: 5\r\n" + CHUNKED + "0\r\n\r\n", 400, "size is unclear"),
    "unknown coding": (EXEC + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501, "chunked"),
    "bare LF in chunk": (EXEC + CHUNKED + "2;\n{}\r\n0\r\n\r\n", 400, "chunked body"),
    "overlong chunk": (UPLOAD + CHUNKED + "1\r\nxx\r\n0\r\n\r\n", 400, "chunked body"),
    "unknown expectation": (GET + "Expect: more\r\n\r\n", 417, "100-continue"),
    "long path": ("GET /" + "x" * MIB, 414, "65536 bytes"),
    "long header": (GET + "A: " + "x" * MIB, 431, "65536 bytes"),
    "many headers": (GET + "A: b\r\n" * 200 + "\r\n", 431, "128 headers"),
    "huge length": (EXEC + f"Content-Length: {1 << 60}\r\n\r\n", 413, "limit"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_ends_the_connection(dial, fault):
    text, status, says = FAULTS[fault]
    expect_refusal(dial(text + SMUGGLED), status, says)


def test_an_ignored_body_is_not_a_request(dial, server, sandbox):
    body = f"DELETE {sandbox.path} HTTP/1.1\r\nHost: berth\r\nAuthorization: Bearer {server.key}\r\n\r\n"
    connection = dial(f"{GET}Content-Length: {len(body)}\r\n\r\n{body}")
    assert receive(connection)[0].status == 200
    connection.sendall(f"{GET}\r\n".encode())
    assert receive(connection)[0].status == 200


@pytest.mark.parametrize("framing", [f"Content-Length: {40 * MIB}\r\n\r\n", f"{CHUNKED}{40 * MIB:x}\r\n"])
def test_a_client_that_reads_only_after_sending_learns_that_its_body_is_too_large(dial, framing):
    connection = dial(EXEC + framing)
    connection.sendall(b" " * (40 * MIB))
    response, error = receive(connection)
    assert response.status == 413
    assert "limit" in error["message"]


def test_a_body_is_asked_for_only_if_it_is_wanted(dial):
    asking = "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n"
    refused = dial("POST /v1/sandboxes HTTP/1.1\r\nHost: berth\r\n" + asking)
    assert refused.recv(100).startswith(b"HTTP/1.1 401 ")

    wanted = dial(UPLOAD + asking)
    assert wanted.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    wanted.sendall(b"hi")
    assert receive(wanted)[0].status == 200


def test_slow_clients(dial, sandbox):
    silent = dial()
    head = dial(GET + "A: ")
    document = dial(EXEC + "Content-Length: 1000\r\n\r\n")
    stalled = dial(UPLOAD.replace("/tmp/upload", "/tmp/stalled") + "Content-Length: 1000\r\n\r\nx")
    steady = dial(UPLOAD + "Content-Length: 30\r\n\r\n")

    for _ in range(30):
        time.sleep(0.1)
        for connection in (head, document, steady):
            connection.sendall(b" ")

    assert silent.recv(1) == b""
    expect_refusal(head, 408, "head did not arrive within 2s")
    expect_refusal(document, 408, "body did not arrive within 2s")
    expect_refusal(stalled, 408, "body stalled for 2s")
    assert receive(steady)[0].status == 200
    assert sandbox.read("/tmp/upload") == b" " * 30


def test_idle_connections_make_room(dial):
    connections = []
    for _ in range(2 * MAX_CONNECTIONS):
        connections.append(dial(GET + "\r\n"))
        assert receive(connections[-1])[0].status == 200
    assert connections[0].recv(1) == b""


def test_busy_connections_fill_the_server(dial, server):
    command = json.dumps({"command": ["sleep", "1d"]})
    request = EXEC.replace(":exec", "/commands") + "Accept: text/event-stream\r\n"
    streams = []
    for _ in range(MAX_CONNECTIONS):
        streams.append(dial(f"{request}Content-Length: {len(command)}\r\n\r\n{command}"))
        assert streams[-1].recv(100).startswith(b"HTTP/1.1 200 ")

    response = expect_refusal(
        dial(GET + "\r\n"), 503, f"{MAX_CONNECTIONS} connections", "service_unavailable"
    )
    assert response.headers["retry-after"]

    streams[0].close()
    wait_until(lambda: server.api.get("/healthz").status_code == 200, "a connection to be free")


@pytest.fixture
def with_tls(server, certificate):
    server.restart(server_tls_cert=certificate[0], server_tls_key=certificate[1])
    yield
    del server.settings["server_tls_cert"], server.settings["server_tls_key"]
    server.restart()


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")
def test_tls(with_tls, dial, certificate, sandbox):
    stalled = dial("\x16\x03\x01")
    expect_refusal(dial(GET + "\r\n"), 400, "use https://")

    context = ssl.create_default_context(cafile=certificate[0])
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with context.wrap_socket(dial(), server_hostname="127.0.0.1") as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        expect_refusal(connection, 400, "one Host")

    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        context.wrap_socket(dial(), server_hostname="127.0.0.1")

    sandbox.write("/tmp/upload", b"x" * MIB)
    assert sandbox.read("/tmp/upload") == b"x" * MIB
    assert stalled.recv(1) == b""
