"""The life of sandboxes, their network and their ports through E2B's Python SDK."""

import uuid

import e2b
import httpx
import pytest
from harness import Sandbox, expect, machines, wait_until

SERVE = "mkdir -p site; echo page >site/index.html; cd site; python3 -m http.server 8000"


def native(server, box):
    return Sandbox(server.api, f"sbx_{uuid.UUID(box.sandbox_id)}")


def state(box):
    return box.get_info().state.value


def visit(server, box, port, **headers):
    return httpx.get(server.url, headers={"Host": box.get_host(port), **headers}, timeout=60)


def test_both_dialects_reach_the_same_sandboxes(e2b_server, new_e2b_sandbox, new_sandbox):
    box = new_e2b_sandbox()
    box.files.write("note", "from E2B")
    assert native(e2b_server, box).sh("cat note") == "from E2B"
    assert native(e2b_server, box).get()["expires_at"] is not None

    ours = new_sandbox(metadata={"count": 7})
    theirs = e2b.Sandbox.connect(uuid.UUID(ours.id[4:]).hex)
    assert theirs.commands.run("echo hi").stdout == "hi\n"
    assert theirs.get_info().metadata == {"count": "7"}
    assert ours.get()["expires_at"] is None
    assert visit(e2b_server, theirs, 8000).status_code == 403


def test_lists_filter_and_page(new_e2b_sandbox):
    metadata = {"a b": f"c&d={uuid.uuid4()}+"}
    first, second = (new_e2b_sandbox(metadata=metadata) for _ in range(2))
    first.pause()

    def listed(state=None, **options):
        pages = e2b.Sandbox.list(e2b.SandboxQuery(metadata=metadata, state=state), limit=1, **options)
        found = []
        while pages.has_next:
            found += [each.sandbox_id for each in pages.next_items()]
        return found

    assert listed() == [second.sandbox_id, first.sandbox_id]
    assert listed(order="asc") == [first.sandbox_id, second.sandbox_id]
    assert listed([e2b.SandboxState.PAUSED]) == [first.sandbox_id]


def test_a_kill_is_seen_at_once_even_by_a_running_command(new_e2b_sandbox):
    box = new_e2b_sandbox()
    command = box.commands.run("sleep 600", background=True)
    assert box.kill()
    assert not box.is_running()
    assert not box.kill()
    with pytest.raises(e2b.SandboxException, match="was killed"):
        command.wait()
    with pytest.raises(e2b.NotFoundException):
        box.get_info()


def test_a_timeout_kills_and_a_connect_only_extends_it(e2b_server, new_e2b_sandbox):
    box = new_e2b_sandbox(timeout=600)
    end = box.get_info().end_at
    assert box.connect(timeout=10).get_info().end_at == end
    assert box.connect(timeout=1200).get_info().end_at > end
    box.set_timeout(1)
    wait_until(lambda: not native(e2b_server, box).exists(), "the sandbox to be killed")


def test_a_pause_keeps_processes_or_only_the_disk(new_e2b_sandbox):
    box = new_e2b_sandbox()
    pid = box.commands.run("sleep 600", background=True, timeout=0).pid
    assert box.pause(strict=True)
    assert not box.pause()
    with pytest.raises(e2b.SandboxException, match="another cpuCount or memoryMB"):
        box.connect(on_resume={"memory_mb": 1024})
    assert (state(box), box.is_running()) == ("paused", False)
    box.connect(on_resume={"memory_mb": 512})
    assert [each.pid for each in box.commands.list()] == [pid]

    box.files.write("kept", "just before")
    box.pause(keep_memory=False)
    box.connect()
    assert (box.commands.list(), box.files.read("kept")) == ([], "just before")


@pytest.mark.slow
def test_a_strict_pause_needs_a_guest_that_answers(e2b_server, new_e2b_sandbox):
    box = new_e2b_sandbox()
    vmm = machines.vmm(e2b_server, native(e2b_server, box))
    vmm.suspend()
    with pytest.raises(e2b.ServiceBusyException, match="does not answer"):
        box.pause(strict=True, retries=0)
    vmm.resume()
    assert box.commands.run("echo on").stdout == "on\n"


def test_auto_pause_and_auto_resume(new_e2b_sandbox):
    box = new_e2b_sandbox(lifecycle={"on_timeout": "pause", "auto_resume": True})
    box.files.write("/dev/shm/in-memory", "yes")
    box.set_timeout(0)
    wait_until(lambda: state(box) == "paused", "the sandbox to pause")
    assert box.files.read("/dev/shm/in-memory") == "yes"
    assert state(box) == "running"


def test_forks_and_snapshots_are_copies_with_tokens_of_their_own(new_e2b_sandbox):
    box = new_e2b_sandbox()
    box.files.write("/dev/shm/state", "before")
    (child,) = box.fork()
    with child:
        assert (
            child.commands.run("cat /dev/shm/state; echo $E2B_SANDBOX_ID").stdout
            == f"before{child.sandbox_id}\n"
        )
        assert child._envd_access_token != box._envd_access_token

    for name in (None, f"kept-{uuid.uuid4()}"):
        snapshot = box.create_snapshot(name=name)
        assert [each.snapshot_id for each in box.list_snapshots().next_items()] == [snapshot.snapshot_id]
        assert new_e2b_sandbox(snapshot.snapshot_id).files.read("/dev/shm/state") == "before"
        assert e2b.Sandbox.delete_snapshot(snapshot.snapshot_id)
        assert not e2b.Sandbox.delete_snapshot(snapshot.snapshot_id)


@pytest.mark.parametrize("public", [True, False])
def test_get_host_reaches_a_port(e2b_server, new_e2b_sandbox, public):
    box = new_e2b_sandbox(network={"allow_public_traffic": public})
    token = {} if public else {"e2b-traffic-access-token": box.traffic_access_token}
    assert "port is not open" in expect(visit(e2b_server, box, 8000, **token), 502)["message"]
    box.commands.run(SERVE, background=True)
    wait_until(lambda: visit(e2b_server, box, 8000, **token).text == "page\n", "the page")
    assert visit(e2b_server, box, 8000).status_code == (200 if public else 403)

    routed = httpx.get(
        e2b_server.url, headers={"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "8000", **token}
    )
    assert (routed.text, routed.headers["Content-Security-Policy"]) == ("page\n", "sandbox")


def test_the_traffic_token_runs_no_cell(e2b_server, new_e2b_sandbox):
    """Nothing listens on the interpreter's port, so whoever is let in gets 502."""
    box = new_e2b_sandbox(network={"allow_public_traffic": False})
    traffic = {"E2B-Traffic-Access-Token": box.traffic_access_token}
    access = {"X-Access-Token": box._envd_access_token}

    def post(path, headers):
        return httpx.post(e2b_server.url + path, headers=headers | {"Host": box.get_host(49999)}).status_code

    assert [post("/execute", each) for each in (traffic, access, traffic | access)] == [401, 403, 502]
    assert post("/contexts", traffic) == 502
    opened = expect(e2b_server.api.post(f"{native(e2b_server, box).path}/ports/49999/open"))
    assert [post("/execute", each) for each in (traffic, {"X-Berth-Token": opened["token"]})] == [401, 502]


def test_the_network_is_open_until_rules_say_otherwise_and_lends_secrets(network, new_e2b_sandbox):
    api, other = network.origin("api.example.test"), network.origin("other.example.test")
    box = new_e2b_sandbox()

    def reaches(origin):
        before = len(origin.requests)
        box.commands.run(f"curl -sk {origin.url} || true")
        return len(origin.requests) > before

    assert reaches(other)
    name = f"key-{uuid.uuid4().hex}"
    with pytest.raises(e2b.SecretException, match="randomizedPlaceholder"):
        e2b.Secret.create(name, "the-value", randomized_placeholder=True)
    secret = e2b.Secret.create(name, "the-value")
    transform = {"transform": {"headers": {"X-Key": e2b.Secret.fill(secret)}}}
    box.update_network(
        {
            "allow_out": ["api.example.test"],
            "deny_out": [e2b.ALL_TRAFFIC],
            "rules": {"api.example.test": [transform]},
        }
    )
    assert (reaches(api), reaches(other)) == (True, False)
    assert api.requests[-1].headers["X-Key"] == "the-value"
    assert box.get_info().network["allow_out"] == ["api.example.test"]
    assert e2b.Secret.update(secret.secret_id, "another").version == 2
    assert reaches(api) and api.requests[-1].headers["X-Key"] == "another"
    assert e2b.Secret.destroy(name)


def test_metrics_and_logs(e2b_server, new_e2b_sandbox):
    box = new_e2b_sandbox(allow_internet_access=False)
    metric = box.get_metrics()[-1]
    assert 0 < metric.mem_used < metric.mem_total
    box.commands.run("curl -s http://refused.example.test")
    logs = httpx.get(
        f"{e2b_server.url}/sandboxes/{box.sandbox_id}/logs", headers={"X-API-KEY": e2b_server.key}
    )
    assert "refused.example.test" in expect(logs)["logEntries"][-1]["message"]


@pytest.mark.parametrize(
    ("fields", "status", "says"),
    [
        ({"volumeMounts": [{"name": "v", "path": "/v"}]}, 400, "volumes"),
        ({"mcp": {}}, 400, "mcp"),
        ({"iam": {"tokens": {"t": {"audience": "a"}}}}, 400, "identity tokens"),
        ({"network": {"egressProxy": {"address": "proxy.example.test:1080"}}}, 400, "egressProxy"),
        ({"network": {"allowOut": ["example.test"]}}, 400, "denyOut"),
        ({"network": {"exposeLocalhostPorts": False}}, 400, "exposeLocalhostPorts"),
        ({"autoPauseMemory": False}, 400, "autoPause"),
        ({"timeout": "soon"}, 400, "timeout"),
        ({"templateID": "no-such-template"}, 404, "no-such-template"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(e2b_server, fields, status, says):
    url, body = f"{e2b_server.url}/v2/sandboxes", {"templateID": "base"} | fields
    refusal = expect(httpx.post(url, json=body, headers={"X-API-KEY": e2b_server.key}), status)
    assert refusal["code"] == status
    assert says in refusal["message"]
    assert httpx.post(url, json=body).status_code == 401


def test_a_create_with_an_idempotency_key_happens_once(e2b_server):
    headers = {"X-API-KEY": e2b_server.key, "Idempotency-Key": str(uuid.uuid4())}
    with httpx.Client(base_url=e2b_server.url, headers=headers, timeout=120) as client:
        first, again = (
            expect(client.post("/v2/sandboxes", json={"templateID": "base"}), 201) for _ in range(2)
        )
        assert first == again
        other = expect(client.post("/v2/sandboxes", json={"templateID": "base", "timeout": 9}), 409)
        assert other["error_code"] == "idempotency_request_mismatch"
        expect(client.delete(f"/sandboxes/{first['sandboxID']}"), 204)
