"""Where a guest's connections go. Each refusal has an allowed twin, and the mocks' logs are the evidence."""

import base64
import hashlib
import ipaddress
import json
import os
import queue
import shutil
import socket
import struct
import subprocess
import tempfile
import textwrap
import threading
from pathlib import Path

import pytest
from harness import Server
from harness.network import NEAR_ADDRESS, echo, far
from harness.waiting import wait_until

SYNTHETIC = ipaddress.ip_network("198.19.0.0/16")
OPERATOR = {"egress_allow_private": "10.77.0.0/25", "egress_deny": "banned.test, 198.51.100.66"}
GUEST_NET = (Path(__file__).parent / "harness/guest_net.py").read_text()
PING = "\0ping"


def rule(text):
    host, _, ports = text.partition(":")
    kind = (
        "wildcard_domain"
        if "*" in host
        else "cidr"
        if "/" in host
        else "ip"
        if host[0].isdigit()
        else "domain"
    )
    return {kind: host} | ({"ports": [int(port) for port in ports.split(",")]} if ports else {})


def policy(*allow, deny=(), default="deny", **fields):
    egress = {"default_action": default, "allow": [*map(rule, allow)], "deny": [*map(rule, deny)]}
    return {"egress": egress, **fields}


def permit(box, *allow, **options):
    box.update(network_policy=policy(*allow, **options))


def equip(box):
    box.write("/tmp/net.py", GUEST_NET)
    return box


def script(code):
    return "python3", "-S", "-c", "from net import *\n" + textwrap.dedent(code)


def run(box, code):
    """What the code passes to report()."""
    result = box.exec(*script(code), cwd="/tmp", user="root")
    assert result["exit_code"] == 0, result
    return json.loads(result["stdout"])


def each(box, *expressions):
    return run(box, f"report({', '.join(expressions)})")


def statuses(answers):
    return [answer[:3] if answer[:3].isdigit() else answer for answer in answers]


def logged(box, host, action):
    def find():
        decisions = box.api.list_all(f"{box.path}/egress")
        return next(
            (entry for entry in decisions if (entry["host"], entry["action"]) == (host, action)), None
        )

    return wait_until(find, f"the log to have {action} for {host}", timeout=20)


def reset(stream):
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@pytest.fixture(scope="module")
def server():
    with Server(pool_size=0, **OPERATOR) as own:
        yield own


@pytest.fixture(scope="module")
def box(server):
    """Each test gives it a policy."""
    with server.create() as shared:
        yield equip(shared)


def test_nothing_gets_out_without_a_policy_or_with_an_empty_one(new_sandbox, network):
    origin = network.origin("first.test", tls=False)
    box = equip(new_sandbox())
    attempts = "fetch('first.test')", f"fetch('{origin.address}')", f"say('{origin.address}', 80)"
    by_name, by_address, other = each(box, *attempts)
    assert statuses([by_name, by_address, other]) == ["403", "403", "reset"]
    assert "does not allow first.test port 80" in by_name
    permit(box)
    assert statuses(each(box, *attempts)) == ["403", "403", "reset"]
    assert (origin.connections, network.queries) == ([], [])
    permit(box, "first.test")
    assert statuses(each(box, *attempts)) == ["200", "403", "reset"]
    assert len(origin.connections) == 1


def test_dns_is_answered_locally_whichever_server_is_asked(box, network):
    origin = network.origin("allowed.test", tls=False)
    network.point("*.leak.test", origin.address)
    permit(box, "allowed.test")
    servers = ["169.254.77.1", network.resolver.address]
    denied, others, nonsense, allowed = each(
        box,
        f"[ask(server, 'Secret.leak.test', tcp=tcp) for server in {servers} for tcp in (False, True)]",
        f"[ask('{servers[1]}', 'allowed.test', kind) for kind in (16, 28, 65, 255)]",
        f"ask('{servers[0]}', 'allowed.test\\0.leak.test')",
        f"ask('{servers[0]}', 'allowed.test')",
    )
    ((code, address),) = set(map(tuple, denied))
    assert code == 0
    assert ipaddress.ip_address(address) in SYNTHETIC
    assert (others, nonsense) == ([[0, None]] * 4, [3, None])
    assert statuses(each(box, f"fetch('{address}', host='secret.leak.test')")) == ["403"]
    assert network.queries == []
    assert statuses(each(box, f"fetch('{allowed[1]}', host='allowed.test')")) == ["200"]
    assert {query.name for query in network.queries} == {"allowed.test"}


@pytest.mark.parametrize("interception", ["on", "off"])
def test_an_allowed_name_opens_neither_another_address_nor_its_neighbours(box, network, interception):
    shared = network.origin("good.test", "neighbour.test")
    plain = network.origin("good.test", "neighbour.test", tls=False)
    evil = network.origin("evil.test")
    permit(box, "good.test", tls_interception=interception)
    *refused, fronted_in_clear, allowed = each(
        box,
        f"fetch('{evil.address}', 443, sni='good.test')",
        "fetch('evil.test', 443, sni='good.test')",
        f"fetch('{shared.address}', 443, sni='good.test')",
        "fetch('good.test', 443, sni='neighbour.test')",
        "fetch('good.test', 443, sni=None)",
        "fetch('good.test', host='neighbour.test')",
        "fetch('GOOD.test.', 443, sni='Good.Test')",
    )
    assert set(statuses(refused)) == {"403" if interception == "on" else "TLSV1_ALERT_ACCESS_DENIED"}
    assert fronted_in_clear[0] == "4"
    assert statuses([allowed]) == ["200"]
    assert (evil.connections, plain.requests) == ([], [])
    assert [connection.sni.lower() for connection in shared.connections] == ["good.test"]


def test_only_an_exemption_lets_a_request_name_another_host_inside_tls(box, network):
    origin = network.origin("front.test", "hidden.test")
    fronting = "fetch('front.test', 443, sni='front.test', host='hidden.test')"
    permit(box, "front.test")
    assert each(box, fronting)[0][0] == "4"
    assert origin.requests == []
    permit(box, "front.test", tls_interception_exemptions=[rule("front.test")])
    assert statuses(each(box, fronting)) == ["200"]


def test_a_hello_is_judged_whole_however_it_is_split(box, network):
    heard = queue.Queue()
    mock = network.tcp("split.test", port=443, serve=lambda stream: heard.put(stream.makefile("rb").read()))
    permit(box, "split.test", tls_interception="off")
    refused, (sent, _) = run(
        box,
        r"""
        import time
        def dribble(sni):
            hello = client_hello(sni)
            records = b"".join(hello[:3] + len(part).to_bytes(2) + part for part in (hello[5:7], hello[7:]))
            with connect("split.test", 443) as stream:
                for part in (records[:1], records[1:9], records[9:100], records[100:]):
                    stream.sendall(part)
                    time.sleep(0.02)
                stream.shutdown(socket.SHUT_WR)
                return records, read_all(stream)
        report(dribble("other.test")[1], dribble("split.test"))
        """,
    )
    assert refused == "\x15\3\3\0\2\2\x31"
    assert heard.get(timeout=60) == sent.encode("latin-1")
    assert len(mock.connections) == 1


def test_wildcards_ranges_and_ports_have_exact_edges(box, network):
    names = ["x.a.test", "x.y.a.test", "a.test", "xa.test", "no.a.test"]
    origin = network.origin(*names, tls=False)
    other_port = network.tcp("x.a.test", port=7)
    edges = [network.tcp(port=7, address=f"198.51.100.{last}") for last in (7, 8, 15, 16)]
    permit(box, "*.a.test", "198.51.100.8/29:7", deny=["no.a.test"])
    by_name, by_address, on_other_ports = each(
        box,
        f"[fetch(name) for name in {names}]",
        f"[say(address, 7) for address in {[mock.address for mock in edges]}]",
        "[say('x.a.test', 7), say('198.51.100.8', 8), say('x.a.test', 80)]",
    )
    assert statuses(by_name) == ["200", "200", "403", "403", "403"]
    assert [request.headers["Host"] for request in origin.requests] == names[:2]
    assert by_address == ["reset", PING, PING, "reset"]
    assert [len(mock.connections) for mock in edges] == [0, 1, 1, 0]
    assert (on_other_ports, other_port.connections, len(origin.connections)) == (["reset"] * 3, [], 2)
    assert logged(box, "no.a.test", "deny")["rule"] == "no.a.test"


def test_a_name_is_followed_to_any_address_that_may_be_reached(box, network):
    """The guest looks it up once. The private addresses are mocks', and the last is this host's."""
    permit(box, "moving.test:7", deny=["198.51.100.32/28"])
    (address,) = each(box, "socket.gethostbyname('moving.test')")
    targets = {
        "198.51.100.1": True,
        "2001:db8::7": True,
        "10.77.0.10": True,
        "10.77.0.200": False,
        "198.51.100.33": False,
        "198.51.100.66": False,
    }
    mocks = [network.tcp(port=7, address=target) for target in targets]
    answers = iter([*targets, "::ffff:10.77.0.200", NEAR_ADDRESS])
    now = []

    def rebind(query):
        if query.type == "A":
            now[:] = [next(answers)]
        return now

    network.point("moving.test", rebind)
    with socket.create_server((NEAR_ADDRESS, 0)) as own:
        own_port = own.getsockname()[1]
        permit(box, f"moving.test:7,{own_port}", deny=["198.51.100.32/28"])
        (said,) = each(box, f"[say('{address}', port) for port in {[7] * 7 + [own_port]}]")
        own.setblocking(False)
        with pytest.raises(BlockingIOError):
            own.accept()
    assert said == [PING if reached else "reset" for reached in (*targets.values(), False, False)]
    assert [bool(mock.connections) for mock in mocks] == [*targets.values()]
    assert [query.type for query in network.queries].count("A") == len(said)


def test_of_many_addresses_only_those_that_pass_are_tried(box, network):
    """So many that the answer needs TCP."""
    private, good = (network.tcp(port=7, address=address) for address in ("10.77.0.201", "198.51.100.2"))
    network.point("many.test", private.address, "198.51.100.3", *[good.address] * 40)
    permit(box, "many.test:7")
    assert each(box, "say('many.test', 7)") == [PING]
    assert private.connections == []
    assert "tcp" in {query.transport for query in network.queries}


def test_allowing_by_default_leaves_the_denials_and_the_internal_ranges(box, network):
    public = network.origin("any.test", "banned.test", "denied.test", tls=False)
    private = network.origin("inside.test", tls=False, address="10.77.0.11")
    permit(box, default="allow", deny=["denied.test"])
    hosts = ["any.test", public.address, "banned.test", "denied.test", "inside.test", private.address]
    (answers,) = each(box, f"[fetch(host) for host in {hosts}]")
    assert statuses(answers) == ["200", "200", "403", "403", "403", "403"]
    assert "allow_private" in answers[4]
    assert private.address not in answers[4]
    assert (len(public.requests), private.connections) == (2, [])
    assert logged(box, "banned.test", "deny")["rule"] == "operator"
    permit(box, "inside.test", private.address, "banned.test")
    assert statuses(each(box, *(f"fetch('{host}')" for host in hosts[2:]))) == ["403", "403", "200", "200"]


def test_other_protocols_are_refused_at_once(box, network):
    origin = network.origin("doors.test", tls=False)
    with far():
        datagrams = network.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    datagrams.bind((origin.address, 443))
    permit(box, "doors.test", origin.address, "*.v6.test")
    quic, by_name, ping, ipv6, tunnel, allowed = run(
        box,
        f"""
        def datagram(host, protocol=0, family=socket.AF_INET):
            with socket.socket(family, socket.SOCK_DGRAM, protocol) as stream:
                stream.connect((host, 443))
                stream.send(b"\\x08" + bytes(15))
                return stream.recv(100)
        report(
            attempt(datagram, "{origin.address}"),
            attempt(datagram, "doors.test"),
            attempt(datagram, "{origin.address}", socket.IPPROTO_ICMP),
            attempt(connect, "2001:db8::7", 443),
            fetch("doors.test", line="CONNECT doors.test:22"),
            fetch("doors.test"),
        )
        """,
    )
    assert [quic, by_name, ping, ipv6] == ["ConnectionRefusedError"] * 3 + ["OSError"]
    assert (tunnel[0], allowed[:3]) == ("4", "200")
    assert [request.method for request in origin.requests] == ["GET"]
    with pytest.raises(BlockingIOError):
        datagrams.recv(100, socket.MSG_DONTWAIT)


def test_http_and_tls_are_judged_even_after_the_server_has_spoken(box, network):
    heard = []

    def serve(stream):
        stream.sendall(b"220 ready\r\n")
        while data := stream.recv(65536):
            heard.append(data)
            stream.sendall(data)

    network.tcp("mail.test", port=25, serve=serve)
    permit(box, "mail.test:25", tls_interception="off")
    allowed, http, tls = run(
        box,
        r"""
        import time
        def answer(*parts):
            with connect("mail.test", 25) as stream:
                assert stream.recv(100) == b"220 ready\r\n"
                for part in parts:
                    time.sleep(0.05)
                    stream.sendall(part)
                return stream.recv(1000)
        http, hello = request("other.test"), client_hello("other.test")
        report(answer(b"EHLO", b" me\r\n"), answer(http[:2], http[2:]), answer(hello))
        """,
    )
    assert (allowed, http[:10], tls[0]) == ("EHLO me\r\n", "HTTP/1.1 4", "\x15")
    assert heard == [b"EHLO me\r\n"]


def test_openings_that_are_short_or_missing(box, network):
    settings = b"\0\0\0\4\0\0\0\0\0"
    network.tcp("odd.test", port=13, serve=lambda stream: stream.sendall(b"noon"))
    network.tcp("odd.test", port=7)
    network.tcp("odd.test", port=50051, serve=lambda stream: (stream.sendall(settings), echo(stream)))
    permit(box, "odd.test:7,13,50051")
    assert run(
        box,
        r"""
        import select
        with connect("odd.test", 50051) as stream:
            held_back = not select.select([stream], [], [], 0.3)[0]
            stream.sendall(b"\0")
            released = stream.recv(9)
        report(
            read_all(connect("odd.test", 13)),
            say("odd.test", 7, b"word"),
            say("odd.test", 7, b"\x16\3\1\2\0\1"),
            held_back,
            released,
        )
        """,
    ) == ["noon", "word", "reset", True, settings.decode()]


def test_the_web_on_another_port_takes_one_connection(box, network):
    plain, secure = network.origin("alt.test", tls=False, port=8080), network.origin("alt.test", port=8443)
    permit(box, "alt.test:8080,8443,8444")
    answers = each(
        box,
        "fetch('alt.test', 8080, host='alt.test:8080')",
        "fetch('alt.test', 8443, host='alt.test:8443', sni='alt.test')",
        "fetch('alt.test', 8444, host='alt.test:8444')",
        "say('alt.test', 8444)",
    )
    assert statuses(answers) == ["200", "200", "502", "reset"]
    assert (len(plain.connections), len(secure.connections)) == (1, 1)
    assert "refused" in logged(box, "alt.test", "error")["reason"]


def test_a_name_that_was_resolved_is_logged_though_nothing_was_asked(box, network):
    network.tcp("there.quiet.test", port=8443)
    permit(box, "*.quiet.test:8443")
    run(
        box,
        """
        import ssl
        for name in "there.quiet.test", "absent.quiet.test":
            context = ssl.create_default_context(cafile="/etc/berth/roots.pem")
            context.set_alpn_protocols(["http/1.1"])
            context.wrap_socket(connect(name, 8443), server_hostname=name).close()
        report()
        """,
    )
    assert logged(box, "there.quiet.test", "allow")["sent_bytes"] == 0
    assert "cannot resolve" in logged(box, "absent.quiet.test", "error")["reason"]


def test_bulk_half_closes_and_resets_are_carried(box, network):
    endings = queue.Queue()

    def digest_then_repeat(stream):
        data = stream.makefile("rb").read()
        stream.sendall(hashlib.sha1(data).digest() + data)

    def await_reset(stream):
        stream.sendall(stream.recv(1))
        try:
            endings.put(stream.recv(1))
        except ConnectionResetError:
            endings.put("reset")

    address = network.tcp(port=1, serve=digest_then_repeat).address
    network.tcp(port=2, address=address, serve=lambda stream: (stream.recv(100), reset(stream)))
    network.tcp(port=3, address=address, serve=await_reset)
    permit(box, address)
    assert run(
        box,
        f"""
        import hashlib, os
        data = request("not.read.test") + os.urandom(1 << 16) * 64
        with connect("{address}", 3) as stream:
            stream.send(b"x")
            stream.recv(1)
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        report(say("{address}", 1, data) == hashlib.sha1(data).digest() + data, say("{address}", 2))
        """,
    ) == [True, "reset"]
    assert endings.get(timeout=60) == "reset"


def test_ssh_by_name(box, network, tmp_path):
    made = subprocess.run(
        ["dropbearkey", "-t", "ed25519", "-f", tmp_path / "key"], capture_output=True, check=True
    )
    (public,) = (line for line in made.stdout.decode().splitlines() if line.startswith("ssh-"))
    address = network.host("git.test", "other.test")
    dropbear = shutil.which("dropbear", path=f"{os.environ['PATH']}:/usr/sbin")
    options = ["-F", "-E", "-s", "-r", tmp_path / "key", "-P", tmp_path / "pid", "-p", f"{address}:22"]
    network.run(dropbear, *options, listens=(address, 22), stderr=subprocess.DEVNULL)
    box.write("/tmp/known", f"*.test {public}\n")
    permit(box, "git.test:22")
    ssh = "ssh", "-oUserKnownHostsFile=/tmp/known", "-oBatchMode=yes", "-oKexAlgorithms=curve25519-sha256"
    # The server says this over the encrypted connection, once its key has been checked.
    assert "Permission denied (publickey)" in box.exec(*ssh, "git.test")["stderr"]
    assert "reset by peer" in box.exec(*ssh, "other.test")["stderr"]


POSTGRES_CLIENT = r"""
def query(host):
    stream = connect(host, 5432)
    stream.sendall(struct.pack("!II", 8, 80877103))
    assert stream.recv(1) == b"S"
    stream = secure(stream, host)
    startup = b"\0\3\0\0user\0postgres\0\0"
    sql = b"select 6 * 7 || ' over ' || version from pg_stat_ssl where ssl\0"
    stream.sendall((len(startup) + 4).to_bytes(4) + startup)
    stream.sendall(b"Q" + (len(sql) + 4).to_bytes(4) + sql + b"X\0\0\0\4")
    return read_all(stream)
report(attempt(query, "db.test"), attempt(query, "other.test"))
"""


@pytest.mark.slow
def test_postgresql_by_name(box, network):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    assert programs, "this needs the package postgresql, which `scripts/test --all` installs"
    address = network.host("db.test", "other.test")
    directory = Path(network.enter_context(tempfile.TemporaryDirectory()))
    for source, name in zip(network.authority.issue("db.test"), ("crt", "key"), strict=True):
        shutil.copy(source, directory / name).chmod(0o600)
    user = {"user": "nobody", "cwd": directory} if os.geteuid() == 0 else {}
    for path in (directory, *directory.iterdir()) if user else ():
        shutil.chown(path, "nobody")
    data = directory / "data"
    subprocess.run([programs / "initdb", "-NU", "postgres", data], check=True, capture_output=True, **user)
    (data / "pg_hba.conf").write_text(f"hostssl all all {NEAR_ADDRESS}/32 trust\n")
    options = ["-D", data, "-lh", address, "-k", "", "--ssl_cert_file=../crt", "--ssl_key_file=../key"]
    postgres = network.run(programs / "postgres", *options, stderr=subprocess.PIPE, **user)
    network.callback(lambda: (postgres.terminate(), postgres.wait()))
    assert any(b"ready to accept" in line for line in postgres.stderr)
    permit(box, "db.test:5432")
    allowed, refused = run(box, POSTGRES_CLIENT)
    assert ("42 over TLS" in allowed, refused) == (True, "reset")


HOLD = """
import os, sys
os.mkfifo("/dev/shm/say")
streams = {targets}
for stream in streams:
    stream.sendall(b"\\0")
    stream.recv(1)
open("/dev/shm/heard", "w").close()
while open("/dev/shm/say").read():
    heard = [attempt(lambda: stream.sendall(b"alive") or stream.recv(9).decode()) for stream in streams]
    open("/dev/shm/heard", "w").write(" ".join(heard))
"""


def hold(box, targets):
    """Opens connections to servers that echo, and keeps them for still_held()."""
    box.write("/tmp/hold.py", "from net import *\n" + HOLD.format(targets=targets))
    box.sh(
        "cd /dev/shm; rm -f say heard; python3 -S /tmp/hold.py >log 2>&1 &"
        " until [ -e heard ]; do kill -0 $! || { cat log; exit 1; }; sleep 0.1; done"
    )


def still_held(box):
    return box.sh(
        "cd /dev/shm; rm heard; echo >say; until [ -s heard ]; do sleep 0.05; done; cat heard"
    ).split()


def test_a_change_resets_what_it_forbids_and_nothing_else(box, network):
    names = ["kept.test", "revoked.test", "ranged.test"]
    mocks = [*(network.tcp(name, port=7) for name in names), network.tcp("pinned.test", port=443, tls=True)]
    rules = [*(f"{name}:7" for name in names), "pinned.test"]
    permit(box, *rules, tls_interception_exemptions=[rule("pinned.test")])
    hold(
        box, f"[connect(name, 7) for name in {names}] + [secure(connect('pinned.test', 443), 'pinned.test')]"
    )
    assert still_held(box) == ["alive"] * 4

    permit(box, rules[0], *rules[2:], deny=[mocks[2].address])
    assert [word == "alive" for word in still_held(box)] == [True, False, False, False]
    wait_until(lambda: all(mock.connections[0].ended for mock in mocks[1:]), "the far ends to be closed")
    entry = logged(box, "revoked.test", "reset")
    assert (entry["sent_bytes"], entry["received_bytes"]) == (6, 6)
    assert logged(box, "ranged.test", "reset")["rule"] == mocks[2].address
    assert "intercepted" in logged(box, "pinned.test", "reset")["reason"]


@pytest.mark.parametrize("interception", ["on", "off"])
def test_a_download_ends_before_its_revocation_is_acknowledged(box, network, interception):
    revoked = threading.Event()

    def body():
        yield b"before\n"
        revoked.wait()
        yield b"after\n"

    network.callback(revoked.set)
    network.origin("download.test", handler=lambda request: body())
    permit(box, "download.test", tls_interception=interception)
    with box.stream("curl", "--insecure", "--silent", "--no-buffer", "https://download.test") as events:
        assert next(event for event in events if event.type == "stdout").bytes == b"before\n"
        permit(box)
        revoked.set()
        rest = {event.type: event.data for event in events}
    assert "stdout" not in rest
    assert rest["process_exited"]["exit_code"] == 56, "curl's code for a failure to receive"


def test_answers_and_rules_outlive_a_machine_and_connections_do_not(new_sandbox, fork, network):
    allowed, denied = network.tcp("stays.test", port=7), network.tcp("never.test", port=7)
    box = equip(new_sandbox(network_policy=policy("stays.test:7")))
    addresses = each(box, "socket.gethostbyname('never.test')", "socket.gethostbyname('stays.test')")
    # With a table that started afresh, the new name would take the first address.
    by_old_answers = f"(socket.gethostbyname('stays.test'), [say(address, 7) for address in {addresses}])[1]"
    hold(box, "[connect('stays.test', 7)]")
    snapshot = box.checkpoint()
    (child,) = fork(box)
    assert child.sh("ss -Htn") == ""
    assert (still_held(child), still_held(box)) == (["ConnectionAbortedError"], ["alive"])
    assert each(child, by_old_answers) == [["reset", PING]]

    box.act("suspend")
    box.act("wake")
    assert each(box, by_old_answers) == [["reset", PING]]
    assert (len(allowed.connections), denied.connections) == (3, [])
    permit(box, "never.test:7")
    box.act("rollback", snapshot_id=snapshot)
    assert each(box, by_old_answers) == [[PING, "reset"]]


@pytest.mark.slow
def test_connections_are_capped_and_a_flood_of_names_evicts_no_allowed_one(new_sandbox, network):
    mock = network.tcp("busy.test", port=7)
    box = equip(new_sandbox(network_policy=policy("busy.test:7", "busy.test:80")))
    over, after = run(
        box,
        """
        import resource, time
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        address = socket.gethostbyname("busy.test")
        for number in range(1000):
            ask("169.254.77.1", f"{number}." + "x" * 60 + "." + "y" * 60 + ".test")
        streams = [connect(address, 80) for _ in range(1024)]
        over = say(address, 7)
        for stream in streams[:10]:
            stream.shutdown(socket.SHUT_WR)
            read_all(stream)
        report(over, say(address, 7))
        """,
    )
    assert (over, after, len(mock.connections)) == ("reset", PING, 1)
    assert "1024 connections" in logged(box, "busy.test", "deny")["reason"]


def test_an_upstream_proxy_carries_what_is_public(new_server, network):
    heads = []

    def tunnel(stream):
        with stream.makefile("rb", buffering=0) as reader:
            heads.append(b"".join(iter(reader.readline, b"\r\n")).decode())
        if "blocked.test" in heads[-1]:
            stream.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        stream.sendall(b"HTTP/1.1 200 OK\r\nVia: mock\r\n\r\nbanner ")
        echo(stream)

    proxy = network.tcp("proxy.test", port=3128, serve=tunnel, address="10.77.0.250")
    direct = network.tcp("known.test", port=7)
    inside = network.tcp("inside.test", port=7, address="10.77.0.12")
    network.point("sneaky.test", direct.address, proxy.address)
    server = new_server(pool_size=0, egress_proxy="http://me:p%40ss@proxy.test:3128", **OPERATOR)
    with server.create(network_policy=policy("*.test:7", direct.address)) as box:
        hosts = ["known.test", "unknown.test", direct.address, "blocked.test"]
        hosts += ["inside.test", "sneaky.test", "banned.test", "elsewhere.example"]
        (said,) = each(equip(box), f"[say(host, 7) for host in {hosts}]")
        assert "proxy refuses" in logged(box, "blocked.test", "deny")["reason"]
    assert said == [f"banner {PING}"] * 3 + ["reset", PING] + ["reset"] * 3
    assert [head.split()[:2] for head in heads] == [["CONNECT", f"{host}:7"] for host in hosts[:4]]
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in heads[0]
    assert (direct.connections, len(inside.connections)) == ([], 1)
