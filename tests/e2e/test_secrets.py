"""Storing secrets, and which value reaches which gateway when."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import expect, expect_error, machines
from harness.egress import allowing, lending, log, statuses

HOST, OTHER = "api.secrets.test", "other.secrets.test"


class Secret:
    def __init__(self, api):
        self.api = api
        self.name = f"token-{secrets.token_hex(4)}"
        self.path = f"/v1/secrets/{self.name}"
        self.value = None

    def rotate(self, **fields):
        self.value = f"value-{secrets.token_hex(16)}"
        return expect(self.api.put(self.path, json={"value": self.value, **fields}))

    @property
    def header(self):
        return f"Bearer {self.value}"


@pytest.fixture
def secret(api):
    made = Secret(api)
    made.rotate()
    yield made
    api.delete(made.path)


@pytest.fixture(scope="module")
def origin(module_network):
    return module_network.origin(HOST, OTHER)


def sent(sandbox, origin, host=HOST):
    """What the origin is given as Authorization, or None if the request does not reach it."""
    before = len(origin.requests)
    (status,) = statuses(sandbox, f"https://{host}/")
    arrived = origin.requests[before:]
    assert (status == 200) == bool(arrived)
    return arrived[0].headers["Authorization"] if arrived else None


def test_a_value_goes_in_and_never_comes_out(api, secret):
    first = expect(api.get(secret.path))
    assert (first["name"], first["version"], first["hosts"], first["metadata"]) == (secret.name, 1, None, {})
    second = secret.rotate(hosts=["API.example.com.", "*.example.org"], metadata={"team": "red"})
    assert (second["id"], second["created_at"], second["version"]) == (first["id"], first["created_at"], 2)
    assert second["hosts"] == ["api.example.com", "*.example.org"]

    third = secret.rotate()
    assert (third["hosts"], third["metadata"]) == (second["hosts"], {"team": "red"})
    assert third == expect(api.get(f"/v1/secrets/{secret.name.upper()}"))
    assert third in api.list_all("/v1/secrets", limit=1)
    assert secret.value not in str(third)
    assert secret.rotate(hosts=None)["hosts"] is None

    expect(api.delete(secret.path))
    for response in (api.get(secret.path), api.delete(secret.path)):
        expect_error(response, 404, "not_found", says=secret.name)


def test_a_bad_secret_is_refused_without_being_quoted(api, secret):
    for body, status, field in (
        ({}, 422, "value"),
        ({"value": ""}, 400, "value"),
        ({"value": "hush\r\nX-Other: 1"}, 400, "value"),
        ({"value": "hush\0"}, 400, "value"),
        ({"value": "hush" * 2049}, 413, "value"),
        ({"value": "hush", "hosts": ["example.com", "example.com:443"]}, 400, "hosts[1]"),
        ({"value": "hush", "metadata": {str(key): "" for key in range(33)}}, 400, "metadata"),
    ):
        error = expect_error(api.put(secret.path, json=body), status, "invalid_request", field=field)
        assert "hush" not in str(error)
    broken = api.put(secret.path, content='{"value": hush}', headers={"Content-Type": "application/json"})
    assert "hush" not in str(expect_error(broken, 400, "invalid_request", field="body"))
    for name in ("sec_1", "a%20b", "x" * 129):
        expect_error(
            api.put(f"/v1/secrets/{name}", json={"value": "hush"}), 400, "invalid_request", field="name"
        )
    assert expect(api.get(secret.path))["version"] == 1


def test_writes_at_once_each_get_a_version(api):
    secret = Secret(api)
    with ThreadPoolExecutor(8) as threads:
        versions = [row["version"] for row in threads.map(lambda _: secret.rotate(), range(8))]
    assert sorted(versions) == list(range(1, 9))
    expect(api.delete(secret.path))


def test_rotation_and_deletion_reach_every_sandbox(api, new_sandbox, secret, origin):
    sandboxes = _, paused, suspended = [
        new_sandbox(network_policy=lending(secret.name, HOST)) for _ in range(3)
    ]
    assert sent(paused, origin) == secret.header
    paused.act("pause")
    suspended.act("suspend")
    secret.rotate()
    paused.act("wake")
    suspended.act("wake")
    assert [sent(sandbox, origin) for sandbox in sandboxes] == [secret.header] * 3
    assert [entry["secrets"] for entry in log(paused) if entry["method"]] == [[secret.name]] * 2

    expect(api.delete(secret.path))
    assert sent(paused, origin) is None
    # The policy can still be changed, and works again once the secret is back.
    paused.update(network_policy=lending(secret.name, HOST))
    secret.rotate()
    assert sent(paused, origin) == secret.header


@pytest.mark.slow
def test_no_create_keeps_a_value_that_was_replaced_meanwhile(new_sandbox, secret, origin):
    with ThreadPoolExecutor(4) as threads:
        creates = [threads.submit(new_sandbox, network_policy=lending(secret.name, HOST)) for _ in range(4)]
        while not any(create.done() for create in creates):
            secret.rotate()
    assert [sent(create.result(), origin) for create in creates] == [secret.header] * 4


def test_no_policy_sends_a_secret_beyond_its_hosts(api, new_sandbox, secret, origin):
    secret.rotate(hosts=[HOST, "*.deep.secrets.test"])
    sandbox = new_sandbox(
        network_policy=lending(secret.name, HOST, "a.deep.secrets.test", "*.b.deep.secrets.test")
    )
    for host in (OTHER, "*.secrets.test", f"*.{HOST}", "deep.secrets.test"):
        response = api.patch(sandbox.path, json={"network_policy": lending(secret.name.upper(), HOST, host)})
        expect_error(response, 400, "invalid_request", field="network_policy.credentials[1]", says=host)
    assert sent(sandbox, origin) == secret.header

    secret.rotate(hosts=None)
    sandbox.update(network_policy=lending(secret.name, OTHER))
    assert sent(sandbox, origin, OTHER) == secret.header
    secret.rotate(hosts=[HOST])
    assert sent(sandbox, origin, OTHER) is None


def memory_holds(process, text):
    with Path(f"/proc/{process.pid}/mem").open("rb", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            span, permissions, _, _, inode, *_ = line.split()
            start, end = (int(number, 16) for number in span.split("-"))
            if permissions.startswith("rw") and inode == "0" and end - start < 64 << 20:
                memory.seek(start)
                if text.encode() in memory.read(end - start):
                    return True
    return False


def test_a_value_is_only_where_it_is_needed(new_server, origin):
    server = new_server(pool_size=0, server_log_level="debug")
    used, unused = Secret(server.api), Secret(server.api)
    used.rotate()
    unused.rotate()
    expect(server.api.put(used.path, json={"value": used.value}, headers={"Idempotency-Key": "once"}))
    sandbox = server.create(network_policy=lending(used.name, HOST))
    assert sent(sandbox, origin) == used.header
    keeper = machines.keeper(server, sandbox)
    assert memory_holds(keeper, used.value)
    assert not memory_holds(keeper, unused.value)
    for pid in (server.process.pid, keeper.pid):
        assert int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16) == 0

    # A keeper goes on with no server, and the next one still reaches it.
    server.kill()
    server.start(ready=False)
    earlier = used.value
    used.rotate()
    assert sent(sandbox, origin) == used.header
    for path in (server.log_path, *server.data_dir.glob("catalog.db*")):
        assert not any(value.encode() in path.read_bytes() for value in (earlier, used.value, unused.value))

    sandbox.update(network_policy=allowing(HOST))
    statuses(sandbox, origin.url)
    assert "Authorization" not in origin.requests[-1].headers
