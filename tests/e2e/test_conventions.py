"""What holds on every route of the native API."""

import http.client
import json
import re
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import openapi_spec_validator
import pytest
from harness import Client, Sandbox, Server, check_schema, expect, expect_error
from harness.contract import DOCUMENT, OPERATIONS, ROOT
from harness.organizations import neighbour_of

JSON = {"Content-Type": "application/json"}
MIB = 1 << 20
KEYED = [route for route, operation in OPERATIONS.items() if "security" not in operation]


def unknown(prefix):
    return f"{prefix}_{uuid.uuid4()}"


def with_unknown_ids(pattern):
    proc = unknown("proc")
    ids = {
        "sandbox_id": unknown("sbx"),
        "operation_id": unknown("op"),
        "snapshot_id": unknown("snap"),
        "process_id": proc,
        "session_id": proc,
        "build_id": unknown("bld"),
        "api_key_id": unknown("key"),
        "hash": "0" * 64,
        "port": "80",
    }
    return re.sub(r"{(\w+)}", lambda name: ids.get(name[1], "unknown"), pattern)


def keyed():
    return {"Idempotency-Key": str(uuid.uuid4())}


@pytest.fixture(scope="module")
def stranger(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def bystander(sandbox):
    """Nothing that this file sends may harm a running sandbox."""
    pid = sandbox.sh("sleep 3600 >/dev/null 2>&1 & echo $!").strip()
    yield
    assert sandbox.get()["state"] == "running"
    assert sandbox.sh(f"cat /proc/{pid}/comm") == "sleep\n"


class TestDocument:
    def test_is_valid_and_served_without_a_key(self, stranger):
        assert expect(stranger.get("/openapi.json")) == DOCUMENT
        openapi_spec_validator.validate(DOCUMENT)

    def test_has_the_routes_of_the_code_and_no_others(self):
        rows = {
            row
            for source in (ROOT / "src/api/native").glob("*.c")
            for row in re.findall(r'{\s*"(GET|POST|PUT|PATCH|DELETE)",\s*"(/[^"]*)"', source.read_text())
        }
        assert rows == {(method, pattern.removeprefix("/v1")) for method, pattern in OPERATIONS}

    def test_has_no_route_that_the_server_lacks(self, stranger):
        for method, pattern in OPERATIONS:
            assert stranger.request(method, with_unknown_ids(pattern)).status_code not in (404, 405), pattern

    @pytest.mark.parametrize(
        "spoil",
        [lambda s: s.pop("name"), lambda s: s.update(env={}), lambda s: s.update(created_at="yesterday")],
        ids=["missing", "extra", "malformed"],
    )
    def test_rejects_a_wrong_response(self, sandbox, spoil):
        shown = sandbox.get()
        spoil(shown)
        with pytest.raises(AssertionError, match="breaks the OpenAPI document"):
            check_schema("Sandbox", shown)


class TestRouting:
    def test_health_needs_no_key(self, stranger):
        assert expect(stranger.get("/healthz")) == {"ok": True}
        assert stranger.head("/healthz").status_code == 200

    def test_both_prefixes(self, api, sandbox):
        assert expect(api.get(f"/api{sandbox.path}")) == sandbox.get()

    @pytest.mark.parametrize("path", ["/", "/v1", "/v1/nothing", "/v3/sandboxes", "/v1/healthz"])
    def test_unknown_path(self, api, path):
        expect_error(api.get(path), 404, "not_found", says=path)

    def test_wrong_method(self, api):
        response = api.put("/v1/sandboxes")
        expect_error(response, 405, "invalid_request", says="PUT")
        assert {"GET", "POST"} <= set(response.headers["allow"].split(", "))

    @pytest.mark.parametrize(
        ("path", "field"),
        [
            ("/v1/sandboxes/nonsense", "sandbox_id"),
            (f"/v1/sandboxes/{uuid.UUID(int=7)}", "sandbox_id"),
            (f"/v1/sandboxes/op_{uuid.UUID(int=7)}", "sandbox_id"),
            (f"/v1/sandboxes/sbx_{uuid.UUID(int=7).hex}", "sandbox_id"),
            ("/v1/sandboxes/sbx_%ff%0d%0a", "sandbox_id"),
            (f"/v1/operations/sbx_{uuid.UUID(int=7)}", "operation_id"),
            (f"/v1/snapshots/sbx_{uuid.UUID(int=7)}", "snapshot_id"),
        ],
    )
    def test_malformed_id(self, api, path, field):
        expect_error(api.get(path), 400, "invalid_request", field=field)

    def test_unknown_id(self, api):
        for method in ("GET", "PATCH", "DELETE"):
            expect_error(api.request(method, f"/v1/sandboxes/{unknown('sbx')}"), 404, "not_found")
        expect_error(api.get(f"/v1/operations/{unknown('op')}"), 404, "not_found")

    @pytest.mark.parametrize("prefix", ["/v1", "/api/v1"])
    def test_errors_under_sessions_have_their_own_shape(self, api, prefix):
        for path, status in (("nonsense/events", 400), (f"{unknown('proc')}/nothing", 404)):
            assert set(expect(api.get(f"{prefix}/sessions/{path}"), status)) == {"error"}


class TestKeys:
    def test_every_route_needs_one(self, stranger):
        assert KEYED
        for method, pattern in KEYED:
            response = stranger.request(method, with_unknown_ids(pattern))
            expect_error(response, 401, "unauthorized", says="Authorization: Bearer")
            assert response.headers["www-authenticate"] == "Bearer"

    @pytest.mark.parametrize("form", ["Bearer berth_{}", "Bearer e2b_{}", "bearer berth_{}"])
    def test_accepted(self, server, stranger, form):
        header = form.format(server.key.removeprefix("berth_"))
        assert "data" in expect(stranger.get("/v1/sandboxes", headers={"Authorization": header}))

    @pytest.mark.parametrize(
        "form",
        [
            "Bearer",
            "Bearer {}",
            "Bearer berth_{}0",
            "Bearer berth_{:.39}",
            "Basic berth_{}",
            "berth_{}",
            "Bearer berth_" + "0" * 40,
        ],
    )
    def test_refused(self, server, stranger, form):
        digits = server.key.removeprefix("berth_")
        response = stranger.get("/v1/sandboxes", headers={"Authorization": form.format(digits)})
        expect_error(response, 401, "unauthorized")
        assert digits[:20] not in response.text


@pytest.fixture(scope="module")
def neighbour(server):
    with neighbour_of(server) as client:
        yield client


class TestOrganizations:
    def test_see_nothing_of_each_other(self, api, neighbour, sandbox):
        snapshot = {"snapshot_id": sandbox.checkpoint()}
        assert neighbour.list_all("/v1/sandboxes") == neighbour.list_all("/v1/snapshots") == []
        expect_error(
            neighbour.post("/v1/sandboxes", json={"snapshot": snapshot["snapshot_id"]}), 404, "not_found"
        )

    def test_have_their_own_idempotency_keys(self, api, neighbour, sandbox):
        headers = keyed()
        api.succeed(api.patch(sandbox.path, json={}, headers=headers))
        expect_error(neighbour.patch(sandbox.path, json={}, headers=headers), 404, "not_found")


class TestRequestId:
    def test_is_new_each_time(self, api):
        assert len({api.get("/healthz").headers["x-request-id"] for _ in range(3)}) == 3

    def test_is_the_clients_own(self, api):
        own = 'trace "7" <b>'
        response = api.get("/v1/nothing", headers={"x-request-id": own})
        assert response.headers["x-request-id"] == response.json()["request_id"] == own

    @pytest.mark.parametrize(
        "own", [b"", b"x" * 129, b"caf\xe9", b"a\tb"], ids=["empty", "long", "latin", "tab"]
    )
    def test_is_replaced_if_unusable(self, api, own):
        response = api.get("/v1/nothing", headers={b"x-request-id": own})
        assert response.headers["x-request-id"] == str(uuid.UUID(response.json()["request_id"]))


BAD_BODIES = {
    "not JSON": (b"name=x", 400, "body", "not valid JSON"),
    "cut short": (b'{"name": "x', 400, "body", "line 1"),
    "text after it": (b"{} {}", 400, "body", "not valid JSON"),
    "not UTF-8": (b'{"name": "\xff"}', 400, "body", "0xff"),
    "half a surrogate pair": (b'{"name": "\\ud800"}', 400, "body", "Unicode"),
    "a raw NUL": (b'{"name": "a\0"}', 400, "body", "not valid JSON"),
    "an array": (b"[]", 422, "body", "must be an object, not an array"),
    "null": (b"null", 422, "body", "must be an object, not null"),
    "a NUL in a string": (b'{"name": "a\\u0000b"}', 400, "name", "NUL"),
    "a NUL in a key": (b'{"env": {"a\\u0000b": ""}}', 400, "env.a\\u0000b", "NUL"),
    "a key twice": (b'{"resources": {"vcpu": 1, "vcpu": 2}}', 400, "resources.vcpu", "twice"),
    "a vast number": (b'{"resources": {"vcpu": 99999999999999999999}}', 400, "resources.vcpu", "too large"),
    "deep": (b'{"extra": ' + b"[" * 100_000, 400, "extra", "32 levels"),
    "many values": (b'{"extra": [' + b"{}," * 100_000 + b"{}]}", 413, "body", "100000"),
    "large": (b'{"extra": "' + b"x" * MIB + b'"}', 413, "body", str(MIB)),
}


class TestBodies:
    @pytest.mark.parametrize(("body", "status", "field", "says"), BAD_BODIES.values(), ids=BAD_BODIES)
    def test_refused(self, api, body, status, field, says):
        response = api.post("/v1/sandboxes", content=body, headers=JSON)
        assert not expect_error(response, status, "invalid_request", field=field, says=says)["retryable"]

    def test_too_large_without_a_declared_size(self, api):
        response = api.post("/v1/sandboxes", content=iter([b" " * MIB, b"{}"]), headers=JSON)
        expect_error(response, 413, "invalid_request", field="body")

    @pytest.mark.parametrize("media_type", [None, "text/plain", "application/x-www-form-urlencoded"])
    def test_wrong_type(self, api, media_type):
        headers = {"Content-Type": media_type} if media_type else {}
        response = api.post("/v1/sandboxes", content=b"{}", headers=headers)
        expect_error(response, 415, "invalid_request", field="Content-Type", says="application/json")

    def test_unknown_fields_and_a_charset_are_accepted(self, api, sandbox):
        body = {"metadata": {"brackets": "[{" * 50}, "colour": [{"a": None}], "note": "\0"}
        headers = {"Content-Type": "Application/JSON; charset=utf-8"}
        api.succeed(api.patch(sandbox.path, content=json.dumps(body), headers=headers))
        assert sandbox.get()["metadata"] == body["metadata"]


BAD_HEADS = {
    "not HTTP": (b"hello there\r\n\r\n", 400),
    "two sizes": (
        b"POST /v1/sandboxes HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        400,
    ),
    "a broken escape": (b"GET /v1/sandboxes?cursor=%zz HTTP/1.1\r\nHost: x\r\n\r\n", 400),
    "a long head": (b"GET /healthz HTTP/1.1\r\nHost: x\r\nX-Pad: " + b"x" * 70_000 + b"\r\n\r\n", 431),
}


def send_raw(server, data):
    """The status and the checked Error that a server answers these bytes with."""
    url = server.api.base_url
    with socket.create_connection((url.host, url.port), timeout=60) as connection:
        connection.sendall(data)
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            error = check_schema("Error", json.load(response))
    assert response.headers["content-type"] == "application/json"
    assert response.headers["x-request-id"] == error["request_id"]
    return response.status, error["code"]


@pytest.mark.parametrize(("head", "status"), BAD_HEADS.values(), ids=BAD_HEADS)
def test_malformed_http_gets_the_usual_error(server, head, status):
    assert send_raw(server, head) == (status, "invalid_request")


def test_a_slow_client_is_told_so():
    with closing(Server(server_client_timeout="0.5s")) as server:
        server.start(ready=False)
        head = f"POST /v1/sandboxes HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.key}\r\n".encode()
        assert send_raw(server, head) == (408, "invalid_request")
        assert send_raw(server, head + b"Content-Length: 10\r\n\r\n{") == (408, "invalid_request")


class TestIdempotency:
    def test_a_repeated_create_gives_the_first_result(self, api):
        tag, headers = str(uuid.uuid4()), keyed()
        first = api.post("/v1/sandboxes", json={"name": tag, "metadata": {"tag": tag}}, headers=headers)
        with Sandbox(api, api.succeed(first)["target_id"]):
            again = api.post(
                "/api/v1/sandboxes", json={"metadata": {"tag": tag}, "name": tag}, headers=headers
            )
            assert expect(again, 202) == first.json()
            assert again.headers["idempotent-replayed"] == "true"
            assert "idempotent-replayed" not in first.headers
            assert len(api.list_all("/v1/sandboxes", **{"metadata.tag": tag})) == 1

    def test_a_repeated_delete_gives_the_first_result(self, api, fresh_sandbox):
        headers = keyed()
        first = api.delete(fresh_sandbox.path, headers=headers)
        api.succeed(first)
        assert expect(api.delete(fresh_sandbox.path, headers=headers), 202) == first.json()
        expect_error(api.delete(fresh_sandbox.path, headers=keyed()), 404, "not_found")

    def test_another_request_conflicts(self, api, sandbox):
        headers, body = keyed(), {"metadata": {"turn": 1}}
        api.succeed(api.patch(sandbox.path, json=body, headers=headers))
        for response in (
            api.patch(sandbox.path, json={"metadata": {"turn": 2}}, headers=headers),
            api.patch(f"/v1/sandboxes/{unknown('sbx')}", json=body, headers=headers),
            api.delete(sandbox.path, headers=headers),
        ):
            expect_error(response, 409, "idempotency_conflict")
        assert sandbox.get()["metadata"] == {"turn": 1}

    def test_a_refusal_does_not_use_the_key_up(self, api, sandbox):
        headers = keyed()
        expect(api.patch(sandbox.path, json={"idle_timeout": "soon"}, headers=headers), 400)
        api.succeed(api.patch(sandbox.path, json={"idle_timeout": "5h"}, headers=headers))

    def test_duplicates_at_once_run_once(self, api, sandbox):
        headers, body = keyed(), {"command": ["sh", "-c", "echo $$ | tee -a at-once; sleep 0.3"]}
        with ThreadPoolExecutor() as pool:
            calls = [
                pool.submit(api.post, f"{sandbox.path}:exec", json=body, headers=headers) for _ in range(4)
            ]
        assert {expect(call.result())["stdout"] for call in calls} == {sandbox.sh("cat at-once")}

    def test_a_client_that_left_gets_its_result_on_a_retry(self, api, sandbox):
        script = "echo ran >>left; until [ -e go ]; do sleep 0.1; done; cat left"
        call = {"url": f"{sandbox.path}:exec", "json": {"command": ["sh", "-c", script]}, "headers": keyed()}
        with pytest.raises(httpx.ReadTimeout):
            api.post(**call, timeout=httpx.Timeout(60, read=1))
        sandbox.sh("until [ -e left ]; do sleep 0.1; done; touch go", timeout="60s")
        assert expect(api.post(**call))["stdout"] == "ran\n"

    @pytest.mark.parametrize("key", ["", "k" * 256], ids=["empty", "long"])
    def test_unusable_key(self, api, sandbox, key):
        response = api.patch(sandbox.path, json={}, headers={"Idempotency-Key": key})
        expect_error(response, 400, "invalid_request", field="Idempotency-Key")
