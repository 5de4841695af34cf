"""What the gateway does with the requests that it reads. Each refusal has an allowed twin, and the origin's
own log is the evidence."""

import http.client
import itertools
import os
import socket
import ssl
import struct
import threading
from datetime import UTC, datetime, timedelta

import pytest
from h2.errors import ErrorCodes
from harness import wait_until
from harness.egress import log
from harness.http2 import Http2, Http2Origin, client_of, origin_of
from harness.inside import Http1, Inside
from harness.network import Authority, Response
from harness.origin import greet, read_request

MARK = "X-Berth-Gateway"
OTHER_PORT = 8443
MIXES = pytest.mark.parametrize(("near", "far"), list(itertools.product((1, 2), repeat=2)))
NEARS = pytest.mark.parametrize("near", [1, 2])
numbers = itertools.count()


@pytest.fixture(scope="module")
def inside(sandbox, module_network):
    inside = Inside(sandbox, module_network)
    inside.allow("*.web.test", ports=[80, 443, OTHER_PORT])
    return inside


@pytest.fixture
def host():
    return f"h{next(numbers)}.web.test"


def decisions(inside, host, count):
    def find():
        found = [entry for entry in log(inside.sandbox) if entry["host"] == host]
        return found if len(found) >= count else None

    return wait_until(find, f"{count} decisions about {host}", timeout=20)


def scripted(network, host, serve):
    """An origin that is given the socket, and a reader of it."""

    def converse(stream):
        with stream.makefile("rb") as reader:
            serve(stream, reader)

    return network.tcp(host, port=443, serve=converse, tls=True)


def read_head(reader):
    return reader.readline(), http.client.parse_headers(reader)


def mirror(request):
    return Response(
        request.body, 201, {"X-Seen": f"{request.method} {request.target}", "Alt-Svc": 'h3=":443"'}
    )


@MIXES
def test_any_mix_of_versions_carries_every_method(inside, network, host, near, far):
    origin = origin_of(network, far, host, mirror)
    cases = [("GET", 0), ("HEAD", 0), ("POST", 5), ("PUT", 700_000), ("PATCH", 20_000), ("OPTIONS", 0)]
    with client_of(inside, near, host) as client:
        for method, size in [*cases, ("DELETE", 0)]:
            body = os.urandom(size)
            response = client.ask(method, "/a%2Fb/../c?q=100%", {"X-Mine": "1", "Cookie": "a=1; b=2"}, body)
            assert (response.status, response.body) == (201, body)
            assert response.headers["X-Seen"] == f"{method} /a%2Fb/../c?q=100%"
            assert "Alt-Svc" not in response.headers
    assert len(origin.connections) == 1
    seen = {
        (each.headers["Host"], each.headers["X-Mine"], each.headers["Cookie"]) for each in origin.requests
    }
    assert seen == {(host, "1", "a=1; b=2")}


@NEARS
def test_a_host_other_than_the_connections_is_refused(inside, network, host, near):
    other = f"other.{host}"
    origin = network.origin(host, other)
    name = "Host" if near == 1 else ":authority"
    with client_of(inside, near, host) as client:
        for wrong in (other, f"{host}:444", f"{host}.evil.test", origin.address):
            response = client.ask(headers={name: wrong})
            assert (response.status, response.headers[MARK]) == (403, "refused")
            assert b"names another host" in response.body
        for right in (host, f"{host.upper()}.:443"):
            assert client.ask(headers={name: right}).status == 200
        if near == 2:
            assert client.ask(headers={"host": other}).status == 400
    assert [each.headers.get_all("Host") for each in origin.requests] == [[host], [f"{host}:443"]]


def test_plain_http_is_judged_in_both_versions(inside, network, host):
    old, new = network.origin(host, tls=False), Http2Origin(network, f"new.{host}", greet, tls=False)
    with inside.http1(host, 80, tls=False) as client:
        upgrade = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
        assert client.ask(headers=upgrade).status == 200
        assert client.ask(headers={"Host": new.name}).status == 403
    with Http2(inside.connect(new.name), new.name, "http") as client:
        assert client.ask().body == f"hello from {new.name}\n".encode()
        assert client.ask(headers={":authority": host}).status == 403
    assert [list(each.headers) for each in old.requests] == [["Host"]]
    assert len(new.requests) == 1


SMUGGLED = [
    ("Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
    ("Content-Length: 1\r\nContent-Length: 1\r\n\r\nx", 400),
    ("Content-Length: +1\r\n\r\nx", 400),
    ("Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 501),
    ("Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n", 400),
    ("X-A: 1\nHost: evil.test\r\n\r\n", 400),
    ("X-A: 1\r\n Host: evil.test\r\n\r\n", 400),
    ("X-A: \0\r\n\r\n", 400),
    ("Host: evil.test\r\n\r\n", 400),
    ("Transfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n", 400),
]


def test_what_could_be_read_in_two_ways_is_refused(inside, network, host):
    origin = network.origin(host, handler=mirror)
    start = f"POST / HTTP/1.1\r\nHost: {host}\r\n"
    texts = [(start + rest, status) for rest, status in SMUGGLED]
    texts += [(f"GET https://evil.test/ HTTP/1.1\r\nHost: {host}\r\n\r\n", 400)]
    texts += [(f"CONNECT {target} HTTP/1.1\r\nHost: {host}\r\n\r\n", 403) for target in (f"{host}:443", "/")]
    for text, status in texts:
        with inside.http1(host) as client:
            answer = client.raw(text.encode())
            assert answer.startswith(b"HTTP/1.1 %d " % status), text
            assert f"{MARK}: refused".encode() in answer
    assert origin.requests == []

    with inside.http1(host) as client:
        hops = {"Transfer-Encoding": "chunked", "Connection": "X-Hop", "X-Hop": "1"}
        client.send("POST", headers=hops)
        client.stream.sendall(b"1;note=GET\r\nx\r\n0\r\n\r\n")
        assert client.begin().read() == b"x"
    assert [list(each.headers) for each in origin.requests] == [["Host", "Transfer-Encoding"]]


def test_http2_cannot_smuggle_into_http1(inside, network, host):
    origin = network.origin(host, handler=mirror)
    wrong = [
        {"x-a": "1\r\nHost: evil.test"},
        {"x-a: 1\r\nx-b": "2"},
        {"transfer-encoding": "chunked"},
        {"content-length": "1"},
        {"content-length": "50"},
        {":path": "/ HTTP/1.1\r\nHost: evil.test\r\n\r\nGET /"},
        {":path": "/a b"},
        {":method": "GET / HTTP/1.1"},
        {f"x-{number}": "1" for number in range(200)},
    ]
    for headers in wrong:
        with client_of(inside, 2, host) as client:
            response = client.finish(client.send("POST", "/", headers, b"0\r\n\r\n"))
            assert response.reset or response.status in (400, 431), headers
    with client_of(inside, 2, host) as client:
        client.h2.send_headers(1, [(":method", "CONNECT"), (":authority", f"{host}:443")])
        assert client.finish(1).status == 403
        assert client.ask("POST", "/twin", {"content-length": 5}, b"0\r\n\r\n").body == b"0\r\n\r\n"
    assert [each.path for each in origin.requests if each.body] == ["/twin"]


def test_a_body_that_an_origin_may_not_expect_ends_its_connection(inside, network, host):
    origin = network.origin(host)
    with inside.http1(host) as client:
        assert [client.ask(body=body).status for body in (b"GET /", b"", b"")] == [200] * 3
    assert [each.headers["Connection"] for each in origin.requests] == ["close", None, None]
    assert len(origin.connections) == 2


@NEARS
def test_a_refusal_says_what_why_and_who_can_change_it(inside, network, near):
    origin = network.origin("shut.test")
    with client_of(inside, near, origin.name) as client:
        response = client.ask("POST", "/v1/x?key=1", body=b"data")
    assert (response.status, response.headers[MARK]) == (403, "refused")
    for words in (b"POST https://shut.test/v1/x:", b"network policy", b"Retrying will not help", b"a person"):
        assert words in response.body
    assert origin.connections == []


def test_a_redirect_is_the_guests_to_follow(inside, network, host):
    target = network.origin(f"to.{host}")
    network.origin(host, handler=lambda _: Response("", 302, {"Location": target.url}))
    with inside.http1(host) as client:
        assert client.ask().headers["Location"] == target.url
    assert target.connections == []
    with inside.http1(target.name) as client:
        assert client.ask().status == 200


def test_a_bad_certificate_upstream_is_a_502_that_says_why(inside, network, host, tmp_path):
    past = datetime.now(UTC) - timedelta(days=1)
    contexts = {
        "hostname mismatch": lambda name: network.authority.server_context("another.test"),
        "has expired": lambda name: network.authority.server_context(name, valid_until=past),
        "unable to get local issuer": Authority(tmp_path, "Stranger").server_context,
        "signature failure|unable to get local issuer": Authority(tmp_path).server_context,
    }
    for number, (reasons, context) in enumerate(contexts.items()):
        origin = network.origin(name := f"n{number}.{host}", tls=context(name))
        with inside.http1(name) as client:
            response = client.ask()
        assert (response.status, response.headers[MARK], origin.requests) == (502, "failed", [])
        assert any(reason.encode() in response.body for reason in reasons.split("|")), response.body
    assert decisions(inside, name, 1)[0]["action"] == "error"


def test_an_origin_cannot_pose_as_the_gateway_or_resume_a_session(inside, network, host):
    network.origin(host, handler=lambda _: Response("no", 403, {MARK: "refused"}))
    with inside.http1(host) as client:
        assert MARK not in client.ask().headers
        assert not client.stream.session.has_ticket


def test_a_session_upstream_is_resumed_only_under_its_own_name(inside, network, host):
    other = f"other.{host}"
    network.origin(host, other, handler=lambda request: str(request.socket.session_reused))
    resumed = []
    for name in (host, host, other):
        with inside.http1(name) as client:
            resumed.append(client.ask().body)
    assert resumed == [b"False", b"True", b"False"]


def test_a_client_that_distrusts_the_root_is_logged(inside, network, host):
    network.origin(host)
    with inside.connect(host, 443) as stream, pytest.raises(ssl.SSLCertVerificationError):
        network.authority.client_context().wrap_socket(stream, server_hostname=host)
    assert "exempt the host" in decisions(inside, host, 1)[0]["reason"]


@MIXES
def test_events_flow_as_they_come_and_a_cut_shows(inside, network, host, near, far):
    heard = threading.Event()

    def events(request):
        yield b"data: one\n\n"
        assert heard.wait(60)
        raise ConnectionResetError

    origin_of(network, far, host, lambda request: Response(events(request)))
    with client_of(inside, near, host) as client:
        number = client.send()
        if near == 1:
            response = client.begin()
            assert response.read1() == b"data: one\n\n"
            heard.set()
            with pytest.raises(http.client.IncompleteRead):
                response.read()
        else:
            assert client.until(lambda: client.messages[number].body) == b"data: one\n\n"
            heard.set()
            assert client.finish(number).reset == ErrorCodes.INTERNAL_ERROR


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_a_body_that_runs_until_the_close(inside, network, host, ending):
    heard = threading.Event()

    def serve(stream, reader):
        read_head(reader)
        stream.sendall(b"HTTP/1.0 200 OK\r\n\r\nall of it")
        assert heard.wait(60)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "reset", 0))

    scripted(network, host, serve)
    with inside.http1(host) as client:
        client.send()
        response = client.begin()
        assert response.read1() == b"all of it"
        heard.set()
        if ending == "close":
            assert response.read() == b""
        else:
            with pytest.raises(http.client.IncompleteRead):
                response.read()


def test_old_pipelining_and_half_closing_clients(inside, network, host):
    origin = network.origin(
        host, tls=False, handler=lambda request: iter([b"<", request.path.encode(), b">"])
    )
    with inside.http1(host, 80, tls=False) as client:
        assert client.raw(b"GET /old HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\n</old>")
    with inside.http1(host, 80, tls=False) as client:
        for number in range(10):
            client.send(target=f"/{number}")
        client.stream.shutdown(socket.SHUT_WR)
        assert client.raw().count(b"200 OK") == 10
    assert [each.path for each in origin.requests] == ["/old", *(f"/{number}" for number in range(10))]
    assert origin.requests[0].headers["Host"] == host


def test_the_origin_decides_whether_a_body_is_invited(inside, network, host):
    def serve(stream, reader):
        line, _ = read_head(reader)
        if b"/yes" in line:
            stream.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n" + reader.read(4))
        else:
            stream.sendall(b"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n")

    scripted(network, host, serve)
    offer = {"Expect": "100-continue", "Content-Length": 4}
    with inside.http1(host) as client:
        client.send("PUT", "/yes", offer)
        assert client.stream.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.stream.sendall(b"body")
        assert client.begin().read() == b"body"
    with client_of(inside, 2, host) as client:
        number = client.send("PUT", "/yes", offer, end=False)
        assert client.until(lambda: client.messages[number].interim) == [{":status": "100"}]
        client.send_body(number, b"body", end=True)
        assert client.finish(number).body == b"body"
    with inside.http1(host) as client:
        client.send("PUT", "/no", offer)
        assert client.begin().status == 413


@NEARS
def test_an_origin_may_answer_before_the_upload_ends(inside, network, host, near):
    def serve(stream, reader):
        read_head(reader)
        stream.sendall(b"HTTP/1.1 413 No\r\nContent-Length: 7\r\n\r\ntoo big")
        reader.read()

    scripted(network, host, serve)
    with client_of(inside, near, host) as client:
        head = {"Content-Length": 1 << 30}
        if near == 1:
            response = client.ask("PUT", "/", head, b"x" * 30_000)
        else:
            response = client.finish(client.send("PUT", "/", head, b"x" * 30_000, end=False))
        assert (response.status, response.body) == (413, b"too big")


def test_an_upload_that_breaks_off_does_so_upstream(inside, network, host):
    bodies = []

    def serve(stream, reader):
        read_head(reader)
        bodies.append(reader.readline() + reader.readline())
        bodies.append(reader.read())

    scripted(network, host, serve)
    with client_of(inside, 2, host) as client:
        number = client.send("POST", body=b"half", end=False)
        wait_until(lambda: bodies, "the upload to begin")
        client.h2.reset_stream(number)
        client.flush()
        wait_until(lambda: len(bodies) == 2, "the upload to end")
    assert bodies == [b"4\r\nhalf\r\n", b""]


def test_a_kept_connection_that_the_origin_closed(inside, network, host):
    seen = []

    def serve(stream, reader):
        """Answers one request. After /idle it closes; after any other it waits for the next, and closes."""
        seen.append((request := read_request(stream, reader)).path)
        stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        if request.path != "/idle" and (request := read_request(stream, reader)):
            seen.append(f"lost {request.path}")

    origin = scripted(network, host, serve)
    with inside.http1(host) as client:
        assert client.ask("GET", "/idle").status == 200
        wait_until(lambda: origin.connections[0].ended, "the origin to close")
        assert client.ask("POST", "/a", body=b"1").status == 200
        assert client.ask("GET", "/b").status == 200
        with pytest.raises(http.client.RemoteDisconnected):
            client.ask("POST", "/c", body=b"1")
    assert seen == ["/idle", "/a", "lost /b", "/b", "lost /c"]


def test_what_an_http2_origin_turns_away_is_sent_again(inside, network, host):
    def handle(request):
        if len(origin.requests) == 1:
            request.socket.h2.reset_stream(request.reader, ErrorCodes.REFUSED_STREAM)
        elif len(origin.requests) == 2:
            request.socket.h2.close_connection(last_stream_id=1)
        else:
            return request.body
        return None

    origin = Http2Origin(network, host, handle)
    with inside.http1(host) as client:
        assert client.ask("POST", body=b"once").body == b"once"
    assert len(origin.connections) == 2


def test_trailers_and_hints_cross_between_the_versions(inside, network, host):
    sent = []

    def serve(stream, reader):
        read_head(reader)
        sent.extend(reader.readline() for _ in range(5))
        stream.sendall(
            b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\ny\r\n0\r\nX-Sum: 2\r\n\r\n"
        )

    scripted(network, host, serve)
    with client_of(inside, 2, host) as client:
        number = client.send("POST", body=b"x", end=False)
        client.h2.send_headers(number, [("x-sum", "1")], end_stream=True)
        response = client.finish(number)
    assert b"".join(sent) == b"1\r\nx\r\n0\r\nx-sum: 1\r\n\r\n"
    assert (response.interim, response.body) == ([{":status": "103", "link": "</a>"}], b"y")
    assert response.trailers == {"x-sum": "2"}


def test_a_stream_that_is_not_read_holds_up_only_its_origin(inside, network, host):
    written = []

    def endless():
        while True:
            written.append(1)
            yield bytes(1 << 20)

    origin = network.origin(
        host, handler=lambda request: endless() if request.path == "/big" else request.path
    )
    with client_of(inside, 2, host) as client:
        client.unread.add(big := client.send(target="/big"))
        streams = {client.send(target=f"/{number}"): f"/{number}".encode() for number in range(40)}
        assert {number: client.finish(number).body for number in streams} == streams
        client.until(lambda: len(client.messages[big].body) == 65535)
        assert len(written) < 32
    wait_until(lambda: all(each.ended for each in origin.connections), "the origin's connections to end")


def test_a_flood_of_resets_is_bounded(inside, network, host):
    origin = Http2Origin(network, host, greet)
    with client_of(inside, 2, host) as client:
        head = [(":method", "POST"), (":scheme", "https"), (":authority", host), (":path", "/")]
        for number in range(1, 1000, 2):
            client.h2.send_headers(number, head)
            client.h2.reset_stream(number)
        wait_until(lambda: client.ask().reset is None, "a request to be served again")
    assert len(origin.connections) == 1


def test_only_a_real_handshake_turns_into_a_relay(inside, network, host):
    def serve(stream, reader):
        read_head(reader)
        stream.sendall(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        assert reader.read() == b""

    scripted(network, host, serve)
    for headers in (
        {},
        {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "A" * 22 + "=="},
    ):
        with inside.http1(host) as client:
            assert client.ask(headers=headers).status == 502


def test_other_protocols_within_tls_are_relayed_on_other_ports(inside, network, host):
    heard = []

    def serve(stream):
        stream.sendall(b"* OK ready\r\n")
        heard.append(stream.recv(100))
        stream.sendall(heard[-1])

    context = network.authority.server_context(host, alpn=("imap",))
    mocks = [network.tcp(host, port=port, serve=serve, tls=context) for port in (OTHER_PORT, 443)]
    with inside.secure(host, OTHER_PORT, alpn=("imap",)) as stream:
        assert stream.recv(100) == b"* OK ready\r\n"
        assert Http1(stream, host).raw(b"a LOGIN me\r\n") == b"a LOGIN me\r\n"
    with inside.secure(host, OTHER_PORT, alpn=()) as stream:
        assert stream.recv(100) == b"* OK ready\r\n"
        assert Http1(stream, host).raw(b"GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n") == b""
    with inside.secure(host, 443, alpn=()) as stream:
        assert Http1(stream, host).raw(b"a LOGIN me\r\n") == b""
    assert [each for each in heard if each] == [b"a LOGIN me\r\n"]
    assert (mocks[0].connections[0].alpn, mocks[1].connections) == ("imap", [])
