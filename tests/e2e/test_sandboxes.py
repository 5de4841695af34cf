"""Creating, listing, changing and deleting sandboxes."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from harness import Sandbox, collect, expect, expect_error, wait_until

CLOSED_POLICY = {
    "egress": {"default_action": "deny", "allow": [], "deny": [{"ip": "203.0.113.7"}]},
    "tls_interception": "on",
    "credentials": [],
}


def pick(shown, *names):
    return {name: shown[name] for name in names}


def test_a_life_from_create_to_delete(api):
    before = datetime.now(UTC)
    response = api.post("/v1/sandboxes")
    created = api.succeed(response)
    sandbox = Sandbox(api, response.json()["sandbox_id"])
    result = {"type": "sandbox", "sandbox_id": sandbox.id, "controller_response": None}
    assert pick(created, "id", "kind", "target_id", "terminal_error_code", "terminal_error", "result") == {
        "id": response.json()["operation_id"],
        "kind": "create_sandbox",
        "target_id": sandbox.id,
        "terminal_error_code": None,
        "terminal_error": None,
        "result": result | {"state": "running", "action": None},
    }
    times = [datetime.fromisoformat(created[f"{step}_at"]) for step in ("created", "started", "completed")]
    assert before <= times[0] <= times[1] <= times[2] <= datetime.now(UTC)
    assert sandbox.sh("echo hello") == "hello\n"

    deleted = api.succeed(api.delete(sandbox.path))
    assert deleted["kind"] == "delete_sandbox"
    assert deleted["result"] == result | {"state": "deleted", "action": "delete"}
    expect_error(api.get(sandbox.path), 404, "not_found")
    expect_error(api.post(f"{sandbox.path}:exec", json={"command": ["true"]}), 404, "not_found")
    assert sandbox.id not in [listed["id"] for listed in api.list_all("/v1/sandboxes")]
    for operation in (created, deleted):
        assert expect(api.get(f"/v1/operations/{operation['id']}")) == operation


class TestCreate:
    def test_defaults(self, server, sandbox):
        expected = {
            "name": None,
            "state": "running",
            "failure_code": None,
            "template": "base",
            "resources": {"vcpu": 1, "memory_mib": 512, "disk_mib": 16384},
            "metadata": {},
            "idle_timeout": "6h",
            "idle_action": "suspend",
            "snapshot_interval": "1m",
            "on_failure": "recover",
            "recovered_from": None,
            "runtime": server.runtime,
        }
        shown = sandbox.get()
        assert pick(shown, *expected) == expected
        assert shown["template_digest"] and shown["node"]
        conditions = {condition["condition_type"]: condition["status"] for condition in shown["conditions"]}
        assert conditions == {"ready": "true", "network_ready": "true"}

    def test_every_field(self, server, api, new_sandbox):
        shown = {
            "name": "naïve <b>'\"; --",
            "metadata": {"text": "☃", "number": -(2**62), "flag": False},
            "idle_timeout": None,
            "idle_action": "delete",
            "snapshot_interval": "2m",
            "on_failure": "fail",
        }
        secret = f"$HOME `id`\n{uuid.uuid4()}"
        sandbox = new_sandbox(
            **shown,
            env={"SECRET": secret},
            runtime="firecracker",
            resources={"vcpu": 1, "memory_mib": 512, "disk_mib": 1},
            network_policy=CLOSED_POLICY,
        )
        assert pick(sandbox.get(), *shown, "runtime") == shown | {"runtime": server.runtime}
        assert sandbox.get()["resources"]["disk_mib"] == 16384
        assert sandbox.sh('printf %s "$SECRET"') == secret
        assert secret[-36:] not in api.get(sandbox.path).text + api.get("/v1/sandboxes").text

    def test_null_is_absent(self, new_sandbox, sandbox):
        names = "template runtime name env metadata resources idle_action network_policy snapshot on_failure"
        same = ("name", "template", "resources", "metadata", "idle_action")
        assert pick(new_sandbox(**dict.fromkeys(names.split())).get(), *same) == pick(sandbox.get(), *same)

    def test_another_size(self, api, new_sandbox):
        size, tag = {"vcpu": 2, "memory_mib": 256, "disk_mib": 16384}, str(uuid.uuid4())

        # The first use of a size waits for a boot, which leaves time to cancel it.
        with ThreadPoolExecutor() as pool:
            call = pool.submit(api.post, "/v1/sandboxes", json={"resources": size, "metadata": {"tag": tag}})
            (first,) = wait_until(lambda: api.list_all("/v1/sandboxes", **{"metadata.tag": tag}), "the row")
            Sandbox(api, first["id"]).delete()
        assert first["state"] == "creating"
        assert {condition["status"] for condition in first["conditions"]} == {"false"}
        canceled = api.finish(call.result())
        assert pick(canceled, "state", "result") == {"state": "canceled", "result": None}
        assert canceled["terminal_error_code"] and canceled["terminal_error"]

        sandbox = new_sandbox(resources=size)
        assert sandbox.get()["resources"] == size
        assert sandbox.sh("nproc") == "2\n"
        assert 128 < int(sandbox.sh("grep MemTotal /proc/meminfo").split()[1]) / 1024 <= 256

    @pytest.mark.parametrize("template", ["seed", "base:latest", "seed:default", "base@{digest}"])
    def test_names_of_the_base_template(self, new_sandbox, sandbox, template):
        digest = sandbox.get()["template_digest"]
        assert new_sandbox(template=template.format(digest=digest)).get()["template_digest"] == digest

    @pytest.mark.parametrize("template", ["nothing", "base:v9", "base@sha256:" + "0" * 64])
    def test_unknown_template(self, api, template):
        response = api.post("/v1/sandboxes", json={"template": template})
        expect_error(response, 404, "not_found", field="template", says=template.split("@")[-1])


# What both create and update refuse: the body, the status and the field named.
BAD_SETTINGS = [
    ({"metadata": []}, 422, "metadata"),
    ({"metadata": {"a": 1.5}}, 422, "metadata.a"),
    ({"metadata": {"a": None}}, 422, "metadata.a"),
    ({"metadata": {"a": {}}}, 422, "metadata.a"),
    ({"metadata": {"a": "\0"}}, 400, "metadata.a"),
    ({"metadata": {str(n): n for n in range(65)}}, 400, "metadata"),
    ({"metadata": {"a": "x" * 70_000}}, 400, "metadata"),
    ({"idle_timeout": 60}, 422, "idle_timeout"),
    *(({"idle_timeout": text}, 400, "idle_timeout") for text in ("60", "0s", "-1s", "1w", "1h30m", "99999d")),
    ({"idle_action": "explode"}, 400, "idle_action"),
    ({"snapshot_interval": "often"}, 400, "snapshot_interval"),
    ({"snapshot_interval": "0.5s"}, 400, "snapshot_interval"),
    ({"on_failure": "retry"}, 400, "on_failure"),
    ({"auto_lifecycle": {}}, 400, "auto_lifecycle"),
    ({"network_policy": "open"}, 422, "network_policy"),
    *(
        ({"network_policy": policy}, 400, f"network_policy.{field}")
        for policy, field in (
            ({"ingress": {}}, "ingress"),
            ({"egress": {"alow": []}}, "egress.alow"),
            ({"egress": {"deny": [{"host": "example.com"}]}}, "egress.deny[0].host"),
            ({"tls_interception": "maybe"}, "tls_interception"),
        )
    ),
]

BAD_CREATES = [
    ({"template": 7}, 422, "template"),
    ({"template": ""}, 400, "template"),
    ({"name": "x" * 257}, 400, "name"),
    ({"runtime": "docker"}, 400, "runtime"),
    ({"snapshot": "yesterday"}, 400, "snapshot"),
    ({"snapshot": f"snap_{uuid.UUID(int=7)}", "memory": "no"}, 422, "memory"),
    ({"env": ["A=1"]}, 422, "env"),
    ({"env": {"A": 1}}, 422, "env.A"),
    ({"env": {"A": "\0"}}, 400, "env.A"),
    ({"env": {"A=B": ""}}, 400, "env"),
    ({"env": {"A": "x" * 128 * 1024}}, 413, "env"),
    ({"env": dict.fromkeys("ABC", "x" * 100_000)}, 413, "env"),
    ({"resources": 2}, 422, "resources"),
    *(({"resources": {"vcpu": count}}, 422, "resources.vcpu") for count in ("2", 1.5, True)),
    *(({"resources": {"vcpu": count}}, 400, "resources.vcpu") for count in (0, -1, 33, 2**32 + 1)),
    *(({"resources": {"memory_mib": mib}}, 400, "resources.memory_mib") for mib in (127, 2**32 - 1, 2**40)),
    *(({"resources": {"disk_mib": mib}}, 400, "resources.disk_mib") for mib in (-1, 2**32 - 1, 2**40)),
]


def case_name(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(("body", "status", "field"), BAD_SETTINGS + BAD_CREATES, ids=case_name)
def test_a_bad_create_makes_nothing(api, body, status, field):
    before = {listed["id"] for listed in api.list_all("/v1/sandboxes")}
    expect_error(api.post("/v1/sandboxes", json=body), status, "invalid_request", field=field)
    assert {listed["id"] for listed in api.list_all("/v1/sandboxes")} <= before


class TestUpdate:
    def test_changes_only_what_is_given(self, new_sandbox):
        sandbox = new_sandbox(metadata={"a": 1, "b": 2}, idle_timeout="90m")
        expected = {"metadata": {"a": 1, "b": 2}, "idle_timeout": "90m", "idle_action": "suspend"}
        for change, effect in (
            ({"idle_action": "delete"}, {"idle_action": "delete"}),
            ({"metadata": {"b": "3"}}, {"metadata": {"b": "3"}}),
            ({"idle_timeout": "1.5d", "idle_action": None}, {"idle_timeout": "36h"}),
            ({"network_policy": CLOSED_POLICY, "snapshot_interval": None}, {"snapshot_interval": None}),
            (
                {"snapshot_interval": "300s", "on_failure": "suspend"},
                {"snapshot_interval": "5m", "on_failure": "suspend"},
            ),
            ({"idle_timeout": None}, {"idle_timeout": None}),
            ({"metadata": None}, {"metadata": {}}),
        ):
            operation = sandbox.update(**change)
            assert (operation["kind"], operation["result"]["action"]) == ("update_sandbox", None)
            expected |= effect
            assert pick(sandbox.get(), *expected) == expected
        assert sandbox.get()["updated_at"] > sandbox.get()["created_at"]

    @pytest.mark.parametrize(("body", "status", "field"), BAD_SETTINGS, ids=case_name)
    def test_a_bad_one_changes_nothing(self, api, sandbox, body, status, field):
        before = sandbox.get()
        response = api.patch(sandbox.path, json={"idle_timeout": "1h", "metadata": {"a": 1}} | body)
        expect_error(response, status, "invalid_request", field=field)
        assert sandbox.get() == before


AWKWARD = "a&b=c %_'\"☃"


@pytest.fixture(scope="module")
def group(server):
    """The filter that finds three sandboxes, and their ids, newest first."""
    tag = str(uuid.uuid4())
    made = [
        server.create(metadata={"group": tag, "n": n, "odd": n == 1, AWKWARD: AWKWARD * n}) for n in range(3)
    ]
    yield {"metadata.group": tag}, [sandbox.id for sandbox in reversed(made)]
    for sandbox in made:
        sandbox.delete()


class TestList:
    def test_pages(self, api, group):
        mine, ids = group
        first = expect(api.get("/v1/sandboxes", params=mine | {"limit": 2}))
        second = expect(api.get("/v1/sandboxes", params=mine | {"limit": 1, "cursor": first["next_cursor"]}))
        assert first["data"] + second["data"] == [Sandbox(api, each).get() for each in ids]
        assert second["next_cursor"] is None

    def test_a_cursor_outlives_its_sandbox(self, api, group, new_sandbox):
        mine, ids = group
        with new_sandbox(metadata={"group": mine["metadata.group"]}):
            cursor = expect(api.get("/v1/sandboxes", params=mine | {"limit": 1}))["next_cursor"]
        assert [listed["id"] for listed in api.list_all("/v1/sandboxes", **mine, cursor=cursor)] == ids

    @pytest.mark.parametrize(
        ("filters", "numbers"),
        [
            ({"limit": 1000}, [2, 1, 0]),
            ({"metadata.n": "2"}, [2]),
            ({"metadata.odd": "false"}, [2, 0]),
            ({"metadata.odd": "true", "metadata.n": "2"}, []),
            ({f"metadata.{AWKWARD}": AWKWARD}, [1]),
            ({f"metadata.{AWKWARD}": ""}, [0]),
            ({"metadata.absent": ""}, []),
            ({"state": "running"}, [2, 1, 0]),
            ({"state": "failed"}, []),
            ({"state": "running,paused"}, [2, 1, 0]),
            ({"state": ["paused", "running"]}, [2, 1, 0]),
        ],
    )
    def test_filters(self, api, group, filters, numbers):
        listed = api.list_all("/v1/sandboxes", **group[0], **filters)
        assert [each["metadata"]["n"] for each in listed] == numbers

    @pytest.mark.parametrize(
        "query",
        [
            "limit=0",
            "limit=1001",
            "limit=ten",
            "cursor=7",
            "cursor=pc1_AAAA.AAAA",
            "cursor=pc1_.",
            "state=asleep",
            "metadata.a=%ff",
            "metadata.a=1&metadata.a=2",
        ],
    )
    def test_bad_query(self, api, query):
        expect_error(api.get(f"/v1/sandboxes?{query}"), 400, "invalid_request", field=query.partition("=")[0])


class TestIdle:
    def test_an_idle_sandbox_is_deleted(self, new_sandbox):
        kept = new_sandbox(idle_timeout="1h", idle_action="delete")
        started = time.monotonic()
        idle = new_sandbox(idle_timeout="1s", idle_action="delete")
        wait_until(lambda: not idle.exists(), "the idle sandbox to go")
        assert time.monotonic() - started >= 1
        assert kept.get()["state"] == "running"

    def test_an_attached_stream_is_use(self, new_sandbox):
        sandbox = new_sandbox(idle_action="delete")
        with sandbox.stream("sh", "-c", "until [ -e go ]; do sleep 0.1; done; sleep 2; echo alive") as events:
            next(event for event in events if event.type == "process_started")
            sandbox.update(idle_timeout="0.5s")
            sandbox.write("go", b"")
            assert collect(events).stdout == b"alive\n"
        wait_until(lambda: not sandbox.exists(), "the sandbox to go once nothing is attached")

    def test_calls_are_use(self, new_sandbox):
        sandbox = new_sandbox(idle_timeout="3s", idle_action="delete")
        until = time.monotonic() + 4.5
        while time.monotonic() < until:
            sandbox.files("stat", path="/")
            time.sleep(0.2)
        assert sandbox.get()["state"] == "running"
