"""The log of a gateway's decisions."""

import json

import pytest
from harness import check_schema, expect, expect_error, machines, wait_until
from harness.egress import allowing, hold_open, in_background, log, statuses

GOOD, BAD = "good.log.test", "bad.log.test"


@pytest.fixture(scope="module", autouse=True)
def origin(module_network):
    return module_network.origin(GOOD, BAD, tls=False, handler=lambda _: "x" * 5000)


def paths(sandbox, **params):
    return [entry["path"] for entry in log(sandbox, **params)]


def test_each_decision_is_listed_once_and_at_once(api, new_sandbox):
    sandbox = new_sandbox(network_policy=allowing(GOOD))
    assert statuses(sandbox, f"http://{GOOD}/a?token=hush", f"http://{BAD}/b") == [200, 403]
    allowed, denied = log(sandbox, limit=1)
    names = ("seq", "action", "host", "port", "method", "path", "rule", "allowable")
    assert [allowed[name] for name in names] == [1, "allow", GOOD, 80, "GET", "/a", GOOD, False]
    assert [denied[name] for name in ("seq", "action", "host", "rule")] == [2, "deny", BAD, "default"]
    assert denied["allowable"]
    assert BAD in denied["reason"]
    assert log(sandbox, action="deny,reset") == log(sandbox, after=1) == [denied]
    wait_until(lambda: log(sandbox)[0]["received_bytes"] >= 5000, "the count of bytes")

    for params in ({"action": "refuse"}, {"after": "-1"}, {"cursor": "1"}):
        response = api.get(f"{sandbox.path}/egress", params=params)
        expect_error(response, 400, "invalid_request", field=next(iter(params)))
    expect_error(api.get("/v1/sandboxes/sbx_00000000-0000-4000-8000-000000000000/egress"), 404, "not_found")


@pytest.mark.slow
def test_bytes_fill_in_when_an_old_connection_ends(network, new_sandbox):
    echo = network.tcp("echo.log.test", port=7000)
    sandbox = new_sandbox(network_policy=allowing(GOOD, "echo.log.test", ports=[80, 7000]))
    hold_open(sandbox, "echo.log.test", 7000)
    (begun,) = log(sandbox)
    sandbox.sh(f"curl -s 'http://{GOOD}/[1-70]' >/dev/null")
    assert len(log(sandbox)) == 71
    echo.close()
    sandbox.exec("pkill", "bash")
    wait_until(lambda: log(sandbox)[0]["sent_bytes"], "the count of bytes")
    assert log(sandbox)[0] == begun | {"sent_bytes": 3, "received_bytes": 3}
    assert paths(sandbox, after=1) == [f"/{number}" for number in range(1, 71)]


def test_following_goes_on_until_the_sandbox_is_deleted(api, new_sandbox):
    sandbox = new_sandbox(network_policy=allowing(GOOD))
    statuses(sandbox, f"http://{GOOD}/1", f"http://{GOOD}/2")
    headers = {"Accept": "text/event-stream", "Last-Event-ID": "1"}
    with api.stream("GET", f"{sandbox.path}/egress", headers=headers) as response:
        lines = response.iter_lines()
        data = (json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:"))
        assert check_schema("EgressEntry", next(data))["path"] == "/2"
        sandbox.act("suspend")
        sandbox.act("wake")
        statuses(sandbox, f"http://{GOOD}/3")
        assert next(data)["path"] == "/3"
        sandbox.delete()
        assert "event: closed" in list(lines)
    assert paths(sandbox) == ["/1", "/2", "/3"]


def test_a_guest_cannot_take_its_last_decisions_with_it(new_sandbox):
    sandbox = new_sandbox(network_policy=allowing(GOOD))
    request = rf"GET /last HTTP/1.1\r\nHost: {GOOD}\r\n\r\n"
    script = f"exec 3<>/dev/tcp/{GOOD}/80; printf '{request}' >&3; read <&3; echo b >/proc/sysrq-trigger"
    sandbox.post("exec", command=["bash", "-c", script], user="root")
    machines.wait_for_state(sandbox, "failed")
    assert paths(sandbox, action="allow") == ["/last"]


@pytest.mark.slow
def test_nothing_is_lost_while_the_server_is_down_and_the_log_is_bounded(new_server, network, origin):
    server = new_server(pool_size=0, egress_log_entries=100)
    sandbox = server.create(network_policy=allowing(GOOD, "cue.log.test", ports=[80, 7000]))
    cue = network.tcp("cue.log.test", port=7000)
    wait = "exec 3<>/dev/tcp/cue.log.test/7000; read <&3"
    in_background(sandbox, f"curl {origin.url}/before; {wait}; curl '{origin.url}/down[1-3]'")
    wait_until(lambda: cue.connections, "the guest to wait")
    server.kill()
    cue.close()
    wait_until(lambda: origin.requests[-1].path == "/down3", "the requests")
    server.start()
    assert list(filter(None, paths(sandbox))) == ["/before", "/down1", "/down2", "/down3"]

    sandbox.sh(f"curl -s '{origin.url}/[1-200]' >/dev/null")
    kept = paths(sandbox)
    assert 100 <= len(kept) < 164
    assert kept == [f"/{number}" for number in range(201 - len(kept), 201)]
    assert expect(server.api.get(f"{sandbox.path}/egress", params={"after": 205}))["data"] == []


@pytest.mark.slow
def test_a_deleted_sandboxs_log_expires(new_server):
    server = new_server(pool_size=0, egress_log_lifetime="1s")
    deleted, alive = server.create(), server.create()
    for sandbox in (deleted, alive):
        statuses(sandbox, f"http://{BAD}/")
    deleted.delete()
    assert log(deleted)
    wait_until(
        lambda: server.api.get(f"{deleted.path}/egress").status_code == 404, "it to expire", timeout=120
    )
    assert log(alive)
