"""An organization's ceiling, over sandboxes and builds, in both dialects."""

import shlex
from types import SimpleNamespace
from urllib.parse import urlsplit

import e2b
import httpx
import pytest
from harness import Sandbox, expect, expect_error, wait_until
from harness.builds import Build
from harness.egress import allowing, has_file, hold_open, in_background, log, statuses
from harness.organizations import Organization

UNDER, BEYOND = "under.ceiling.test", "beyond.ceiling.test"
OPEN = {"egress": {"default_action": "allow"}}
NO_CEILING = {"hosts": None, "tls_interception_exemptions": None, "public_ports": True}
UNHEARD = 9
UNFINISHED = r"""
import signal, socket
service = socket.create_server(("127.0.0.1", 8000))
open("/tmp/listening", "w").close()
visitor, _ = service.accept()
visitor.recv(4096)
visitor.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
signal.pause()
"""


@pytest.fixture(scope="module")
def sites(module_network):
    under, beyond = (module_network.origin(name, tls=False) for name in (UNDER, BEYOND))
    return SimpleNamespace(under=under, beyond=beyond)


@pytest.fixture(scope="module")
def org(server):
    with Organization(server) as made:
        yield made


@pytest.fixture(scope="module")
def box(org):
    return Sandbox.create(org.client("member"), snapshot_interval=None)


@pytest.fixture(autouse=True)
def ceiling(org):
    def put(**fields):
        return expect(org.api.put(f"{org.path}/ceiling", json=fields))

    put()
    return put


def visit(server, host, **headers):
    """502 if it is let in, since nothing listens there."""
    return httpx.get(server.url, headers={"Host": host, **headers}, trust_env=False).status_code


def test_it_reads_back_in_its_one_spelling(org, ceiling):
    assert expect(org.api.get(f"{org.path}/ceiling")) == NO_CEILING
    hosts = ["*.example.com:22,443", "203.0.113.0/24"]
    stored = ceiling(hosts=["Example.ORG.", *hosts], tls_interception_exemptions=[])
    assert stored == NO_CEILING | {"hosts": ["example.org", *hosts], "tls_interception_exemptions": []}
    for fields, status, field in (
        ({"host": []}, 400, "host"),
        ({"hosts": "example.com"}, 422, "hosts"),
        ({"hosts": ["a.test", "https://b.test"]}, 400, "hosts[1]"),
        ({"hosts": ["@nonesuch"]}, 400, "hosts"),
        ({"hosts": ["a.test"] * 513}, 413, "hosts"),
        ({"tls_interception_exemptions": ["a.test:443"]}, 400, "tls_interception_exemptions[0]"),
    ):
        expect_error(org.api.put(f"{org.path}/ceiling", json=fields), status, "invalid_request", field=field)
    assert expect(org.api.get(f"{org.path}/ceiling")) == stored


def test_a_rule_beyond_it_is_refused_wherever_a_policy_is_given(e2b_server, org, box, ceiling):
    ceiling(hosts=[UNDER], tls_interception_exemptions=[])
    exempting = allowing(UNDER, tls_interception_exemptions=[{"domain": UNDER}])
    for policy in (
        allowing(UNDER, BEYOND),
        allowing(UNDER, ports=[22]),
        allowing("*.ceiling.test"),
        exempting,
    ):
        body = {"network_policy": policy}
        for response in (
            box.api.post("/v1/sandboxes", json=body),
            box.api.patch(box.path, json=body),
            box.post("fork", **body),
            box.api.post("/v1/templates/x/builds", json=body | {"from": {"template": "base"}}),
        ):
            expect_error(response, 403, "forbidden", says="ceiling")
    with pytest.raises(e2b.SandboxException, match=f"{BEYOND} is beyond"):
        e2b.Sandbox.create(
            api_key=org.api.key.replace("berth_", "e2b_"),
            network={"allow_out": [BEYOND], "deny_out": [e2b.ALL_TRAFFIC]},
        )


def test_lowering_it_reaches_a_running_sandbox(network, box, sites, ceiling):
    network.tcp("held.ceiling.test", port=7000)
    box.update(network_policy=OPEN)
    hold_open(box, "held.ceiling.test", 7000)
    urls = sites.under.url, sites.beyond.url, f"http://{sites.beyond.address}"
    assert statuses(box, *urls) == [200, 200, 200]

    ceiling(hosts=[UNDER])
    before = len(sites.beyond.requests)
    assert statuses(box, *urls) == [200, 403, 403]
    assert len(sites.beyond.requests) == before
    wait_until(lambda: has_file(box, "/tmp/held.ceiling.test.closed"), "the connection to be reset")
    refusal = next(entry for entry in log(box) if (entry["host"], entry["action"]) == (BEYOND, "deny"))
    assert (refusal["rule"], refusal["allowable"]) == ("ceiling", False)

    ceiling()
    assert statuses(box, *urls) == [200, 200, 200]


def test_what_a_policy_already_says_can_stay_while_it_is_changed(box, sites, ceiling):
    box.update(network_policy=allowing(BEYOND))
    ceiling(hosts=[UNDER])
    box.update(network_policy=allowing(BEYOND, UNDER))
    assert statuses(box, sites.under.url, sites.beyond.url) == [200, 403]


def test_interception_cannot_be_turned_off_or_gone_round(network, box, ceiling):
    read, pinned = (network.origin(f"{name}.ceiling.test") for name in ("read", "pinned"))
    box.update(network_policy=OPEN | {"tls_interception": "off"})
    ceiling(tls_interception_exemptions=[pinned.name])
    statuses(box, f"{read.url}/seen", f"{pinned.url}/unseen", f"https://{read.address}/bare")
    entries = log(box)
    assert [entry["path"] for entry in entries if entry["host"] == read.name] == ["/seen"]
    assert [(entry["action"], entry["path"]) for entry in entries if entry["host"] == pinned.name] == [
        ("allow", None)
    ]
    assert [entry["rule"] for entry in entries if entry["host"] == read.address] == ["ceiling"]


def test_public_ports_are_closed_and_refused(server, box, ceiling):
    def open_port(port, **fields):
        return box.api.post(f"{box.path}/ports/{port}/open", json=fields)

    host = urlsplit(expect(open_port(UNHEARD, visibility="public"))["url"]).netloc
    expect(open_port(80))
    assert visit(server, host) == 502
    ceiling(public_ports=False)
    assert visit(server, host) == 403
    assert [each["port"] for each in box.api.list_all(f"{box.path}/ports")] == [80]
    expect_error(open_port(UNHEARD, visibility="public"), 403, "forbidden", field="visibility")


def test_a_public_ports_visitor_is_cut_off(server, box, ceiling):
    in_background(box, f"exec python3 -c {shlex.quote(UNFINISHED)}")
    wait_until(lambda: has_file(box, "/tmp/listening"), "the service")
    url = expect(box.api.post(f"{box.path}/ports/8000/open", json={"visibility": "public"}))["url"]
    with httpx.stream("GET", server.url, headers={"Host": urlsplit(url).netloc}, timeout=120) as response:
        assert response.status_code == 200
        ceiling(public_ports=False)
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            response.read()


def test_e2bs_open_defaults_stop_at_it(e2b_server, org, sites, ceiling):
    key = org.api.key.replace("berth_", "e2b_")
    with e2b.Sandbox.create(api_key=key) as earlier:
        assert visit(e2b_server, earlier.get_host(UNHEARD)) == 502
        ceiling(hosts=[UNDER], public_ports=False)
        with e2b.Sandbox.create(api_key=key) as later:
            fetch = (
                f"curl -s -w '%{{http_code}} ' -o /dev/null {sites.under.url} -o /dev/null {sites.beyond.url}"
            )
            assert later.commands.run(fetch).stdout == "200 403 "
            for each in (e2b.Sandbox.connect(earlier.sandbox_id, api_key=key), later):
                token = {"E2b-Traffic-Access-Token": each.traffic_access_token}
                assert visit(e2b_server, each.get_host(UNHEARD)) == 403
                assert visit(e2b_server, each.get_host(UNHEARD), **token) == 502


def test_no_image_is_pulled_from_beyond_it(network, org, ceiling):
    registry = network.origin("registry.ceiling.test")
    ceiling(hosts=[UNDER])
    failure = Build(org.api, "pulled", {"image": f"{registry.name}/some/image"}).failure()
    assert f"the registry {registry.name} is beyond" in failure["message"]
    assert registry.requests == []
    ceiling(hosts=[registry.name])
    Build(org.api, "pulled", {"image": f"{registry.name}/some/image"}).failure()
    assert registry.requests != []


@pytest.mark.slow
def test_a_build_of_either_dialect_stops_at_it(e2b_server, org, sites, ceiling):
    ceiling(hosts=[UNDER])
    step = f"curl -fs {sites.under.url}/built && curl -fs {sites.beyond.url}/built"
    native = Build(org.api, "native", dockerfile=f"FROM base\nRUN {step}", network_policy=OPEN)
    assert f"refused {BEYOND}" in native.failure()["message"]
    with pytest.raises(e2b.BuildException, match=BEYOND):
        e2b.Template.build(
            e2b.Template().from_template("base").run_cmd(step),
            "theirs",
            cpu_count=1,
            memory_mb=512,
            api_key=org.api.key.replace("berth_", "e2b_"),
        )
    built = [
        [request.path for request in site.requests].count("/built") for site in (sites.under, sites.beyond)
    ]
    assert built == [2, 0]
