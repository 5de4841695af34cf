"""A policy's life with its sandbox: set, changed, inherited, and kept across restarts."""

import json
import os
import ssl
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import Server, expect, expect_error, machines, wait_until
from harness.egress import allowing, has_file, hold_open, in_background, log, policy_of, statuses
from harness.inside import Inside

ONE, TWO = "one.policy.test", "two.policy.test"
CLOSED = {
    "egress": {"default_action": "deny", "allow": [], "deny": []},
    "tls_interception": "on",
    "tls_interception_exemptions": [],
    "credentials": [],
}


@pytest.fixture(scope="module")
def sites(module_network):
    one, two = (module_network.origin(name, tls=False) for name in (ONE, TWO))
    return SimpleNamespace(one=one, two=two)


def reached(sandbox, sites):
    """The sites that it reaches, by their own logs."""
    before = {site: len(site.requests) for site in (sites.one, sites.two)}
    codes = statuses(sandbox, sites.one.url, sites.two.url)
    found = [site.name for site, count in before.items() if len(site.requests) > count]
    assert codes == [200 if name in found else 403 for name in (ONE, TWO)]
    return found


def test_nothing_gets_out_until_a_policy_allows_it(fresh_sandbox, sites):
    assert log(fresh_sandbox) == []
    assert policy_of(fresh_sandbox)["network_policy"] == CLOSED
    assert reached(fresh_sandbox, sites) == []
    fresh_sandbox.update(network_policy=allowing(ONE))
    assert reached(fresh_sandbox, sites) == [ONE]
    fresh_sandbox.update(metadata={"other": "change"})
    assert reached(fresh_sandbox, sites) == [ONE]
    fresh_sandbox.update(network_policy=None)
    assert reached(fresh_sandbox, sites) == []


def test_a_policy_reads_back_in_its_one_spelling(sandbox):
    rules = [{"wildcard_domain": "*.example.org"}, {"cidr": "203.0.113.0/24", "ports": [22, 5432]}]
    credential = {"host": "api.example.com", "path_prefix": "/v1", "headers": {"X-Team": "red"}}
    sandbox.update(
        network_policy={
            "egress": {"allow": [{"domain": "API.Example.com."}, *rules], "deny": [{"ip": "2001:DB8:0::1"}]},
            "tls_interception_exemptions": [{"domain": "pinned.example.org"}],
            "credentials": [credential | {"methods": ["get"]}],
        }
    )
    first = policy_of(sandbox)
    assert first["network_policy"] == CLOSED | {
        "egress": {
            "default_action": "deny",
            "allow": [{"domain": "api.example.com"}, *rules],
            "deny": [{"ip": "2001:db8::1"}],
        },
        "tls_interception_exemptions": [{"domain": "pinned.example.org"}],
        "credentials": [credential | {"port": 443, "methods": ["GET"]}],
    }
    sandbox.update(**first)
    assert policy_of(sandbox)["network_policy"] == first["network_policy"]

    stale = sandbox.api.finish(sandbox.api.patch(sandbox.path, json=first | {"network_policy": None}))
    assert stale["terminal_error_code"] == "conflict"
    assert policy_of(sandbox)["network_policy"] == first["network_policy"]


def rule(**fields):
    return {"egress": {"allow": [{"domain": TWO}, fields]}}


def credential(**fields):
    return allowing(TWO, credentials=[{"host": TWO, "headers": {"X-Key": "1"}} | fields])


WRONG = [
    ([], 422, ""),
    ({"allow": []}, 400, ".allow"),
    ({"egress": {"default_action": "open"}}, 400, ".egress.default_action"),
    ({"egress": {"allow": {"domain": TWO}}}, 422, ".egress.allow"),
    ({"egress": {"allow": [TWO]}}, 422, ".egress.allow[0]"),
    ({"egress": {"deny": [{"domain": TWO}] * 2049}}, 400, ".egress.deny"),
    (rule(), 400, ".egress.allow[1]"),
    (rule(domain=TWO, ip="203.0.113.1"), 400, ".egress.allow[1]"),
    (rule(domain=TWO, port=443), 400, ".egress.allow[1].port"),
    (rule(domain=TWO, ports=[]), 400, ".egress.allow[1].ports"),
    (rule(domain=TWO, ports=[443, 65536]), 400, ".egress.allow[1].ports[1]"),
    (rule(domain=TWO, ports=["443"]), 422, ".egress.allow[1].ports[0]"),
    (rule(domain=f"{TWO}\0.example.com"), 400, ".egress.allow[1].domain"),
    (rule(domain="https://example.com"), 400, ".egress.allow[1].domain"),
    (rule(domain="*.example.com"), 400, ".egress.allow[1].domain"),
    (rule(wildcard_domain="*example.com"), 400, ".egress.allow[1].wildcard_domain"),
    (rule(cidr="203.0.113.0/33"), 400, ".egress.allow[1].cidr"),
    (rule(ip="203.0.113.0/24"), 400, ".egress.allow[1].ip"),
    (rule(profile="nonesuch"), 400, ".egress.allow[1].profile"),
    (rule(profile="packages", ports=[443]), 400, ".egress.allow[1]"),
    ({"tls_interception": False}, 422, ".tls_interception"),
    (credential(host=None), 422, ".credentials[0].host"),
    (credential(methods=[]), 400, ".credentials[0].methods"),
    (credential(headers={"X-Key": "a\r\nb"}), 400, ".credentials[0].headers.X-Key"),
    (credential(headers={"Range": "bytes=0-2"}), 400, ".credentials[0].headers.Range"),
    (credential(headers={"X-Key": "${secret.nonesuch}"}), 400, ".credentials[0]"),
    (credential(headers={"X-Key": "${secret.sec_mirror_1}"}), 400, ".credentials[0]"),
]


def test_a_wrong_policy_is_refused_whole_and_the_old_one_stays(api, sandbox, sites):
    sandbox.update(network_policy=allowing(ONE), metadata={})
    before = policy_of(sandbox)
    for policy, status, field in WRONG:
        body = {"network_policy": policy, "metadata": {"changed": True}}
        for response in (
            api.post("/v1/sandboxes", json=body),
            api.patch(sandbox.path, json=body),
            sandbox.post("fork", **body),
        ):
            expect_error(response, status, "invalid_request", field=f"network_policy{field}")
    assert policy_of(sandbox) == before
    assert sandbox.get()["metadata"] == {}
    assert reached(sandbox, sites) == [ONE]


def test_what_is_probably_not_meant_gets_a_warning(api, sandbox):
    def warnings(policy):
        given = expect(api.patch(sandbox.path, json={"network_policy": policy}), 202)["warnings"]
        assert policy_of(sandbox)["warnings"] == given
        return given

    assert warnings(allowing("*.example.com")) == []
    (wide,) = warnings(allowing("*.github.io"))
    assert "anyone can get a name under github.io" in wide
    (unused,) = warnings(credential(host=ONE))
    assert f"no rule allows {ONE}:443" in unused


def test_an_update_resets_what_it_forbids_before_it_answers(network, new_sandbox):
    kept, lost = (network.tcp(name, port=7000) for name in ("kept.test", "lost.test"))
    sandbox = new_sandbox(network_policy=allowing("kept.test", "lost.test", ports=[7000]))
    hold_open(sandbox, "kept.test", 7000)
    hold_open(sandbox, "lost.test", 7000)
    sandbox.update(network_policy=allowing("kept.test", ports=[7000]))
    assert [entry["host"] for entry in log(sandbox, action="reset")] == ["lost.test"]
    wait_until(lambda: lost.connections[0].ended, "the origin to lose its connection")
    wait_until(lambda: has_file(sandbox, "/tmp/lost.test.closed"), "the guest to lose its connection")
    assert not kept.connections[0].ended


def test_a_policy_belongs_to_the_sandbox_and_not_to_its_snapshots(new_sandbox, fork, sites):
    parent = new_sandbox(network_policy=allowing(ONE))
    snapshot = parent.checkpoint()
    (heir,) = fork(parent)
    (other,) = fork(parent, network_policy=allowing(TWO))
    parent.update(network_policy=allowing(TWO))
    parent.act("rollback", snapshot_id=snapshot)
    assert reached(heir, sites) == [ONE]
    assert reached(other, sites) == [TWO]
    assert reached(parent, sites) == [TWO]
    assert reached(new_sandbox(snapshot=snapshot), sites) == []


def test_addresses_and_changes_outlast_stops_and_failures(server, new_sandbox, fork, sites):
    sandbox = new_sandbox(network_policy=allowing(TWO))
    address = sandbox.sh(f"getent ahostsv4 {TWO} >/dev/null; getent ahostsv4 {ONE}").split()[0]

    def by_old_address(one):
        return one.exec("curl", "-s", "--resolve", f"{ONE}:80:{address}", sites.one.url)["stdout"]

    sandbox.act("suspend")
    sandbox.update(network_policy=allowing(ONE))
    sandbox.act("wake")
    assert by_old_address(sandbox) == by_old_address(fork(sandbox)[0]) == f"hello from {ONE}\n"

    sandbox.act("pause")
    sandbox.update(network_policy=allowing(TWO))
    sandbox.act("wake")
    assert reached(sandbox, sites) == [TWO]

    machines.keeper(server, sandbox).kill()
    wait_until(lambda: sandbox.get()["recovered_from"], "the recovery")
    assert reached(sandbox, sites) == [TWO]


@pytest.mark.slow
def test_a_busy_guest_is_never_refused_as_it_is_restored(new_sandbox, fork, sites):
    sandbox = new_sandbox(network_policy=allowing(ONE))
    request = rf"GET / HTTP/1.1\r\nHost: {ONE}\r\nConnection: close\r\n\r\n"
    in_background(sandbox, f"while :; do exec 3<>/dev/tcp/{ONE}/80; printf '{request}' >&3; read <&3; done")
    wait_until(lambda: log(sandbox), "its first request")
    (child,) = fork(sandbox)
    wait_until(lambda: log(child, action="allow"), "the child's first request")
    assert log(child, action="deny") == []


@pytest.mark.slow
def test_traffic_counts_as_use(network, new_sandbox):
    heard = []

    def listen(stream):
        while data := stream.recv(100):
            heard.extend(data)

    network.tcp("slow.test", port=7000, serve=listen)
    sandbox = new_sandbox(network_policy=allowing("slow.test", ports=[7000]))
    in_background(
        sandbox, "exec 3<>/dev/tcp/slow.test/7000; for i in {1..20}; do echo hi >&3; sleep 0.2; done"
    )
    wait_until(lambda: heard, "the first byte")
    sandbox.update(idle_timeout="2s")
    machines.wait_for_state(sandbox, "suspended")
    assert bytes(heard) == b"hi\n" * 20


def test_the_next_server_applies_its_own_settings(new_server, sites):
    server = new_server(pool_size=0, profiles_team=f"{ONE}, {TWO}", profiles_banned="none.test")
    sandbox = server.create(network_policy=allowing("@team"))
    wary = server.create(
        network_policy={"egress": {"default_action": "allow", "deny": [{"profile": "banned"}]}}
    )
    assert reached(sandbox, sites) == reached(wary, sites) == [ONE, TWO]
    assert [entry["rule"] for entry in log(sandbox)] == [ONE, TWO]

    server.restart(egress_deny=TWO, profiles_banned="")
    for each in (sandbox, wary):
        each.update(metadata={})  # takes its turn after the adoption
    assert reached(sandbox, sites) == [ONE]
    assert reached(wary, sites) == []


def test_policies_and_logs_are_stored_sealed(server, new_sandbox):
    host = "confidential-host.test"
    sandbox = new_sandbox(network_policy=allowing(host))
    statuses(sandbox, f"http://{host}/confidential-path")
    assert "confidential-path" in json.dumps(log(sandbox))
    for path in server.data_dir.glob("catalog.db*"):
        assert b"confidential-" not in path.read_bytes()


@pytest.mark.slow
def test_a_gateways_issuer_is_renewed_while_it_runs(network, tmp_path):
    """Only the server's clock is shifted. It begins so far back that the first issuer has expired."""
    shift = tmp_path / "shift"
    shift.write_text("-8d")
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    variables = [
        f"LD_PRELOAD={library}",
        f"FAKETIME_TIMESTAMP_FILE={shift}",
        "FAKETIME_CACHE_DURATION=1",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        "NO_FAKE_STAT=1",
        f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
    ]
    server = Server(pool_size=0)
    server.program = ["env", *variables, *server.program]
    origin = network.origin("renewed.test")
    with server, server.create(idle_timeout=None) as sandbox:
        inside = Inside(sandbox, network)
        inside.allow(origin.name)

        def complaint():
            try:
                with inside.http1(origin.name) as client:
                    assert client.ask().status == 200
            except ssl.SSLCertVerificationError as error:
                return error.verify_message
            return None

        assert complaint() == "certificate has expired"
        (tmp_path / "next").write_text("+0")
        (tmp_path / "next").replace(shift)
        wait_until(lambda: not complaint(), "a new issuer")
