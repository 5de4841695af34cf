"""Quotas in both dialects, and usage figures."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import e2b
import httpx
import pytest
from harness import Server, expect, expect_error, wait_until
from harness.builds import Build, upload
from harness.organizations import Organization
from harness.services import Postgres

NONE = dict.fromkeys(("sandboxes", "vcpus", "memory_mib", "storage_mib", "requests_per_second"))
MIB = 1 << 20


@pytest.fixture
def org(server):
    with Organization(server) as made:
        yield made
        limit(made, **NONE)


def limit(org, **quotas):
    return expect(org.server.api.patch(f"{org.path}/quotas", json=quotas))


def usage(org):
    return expect(org.server.api.get(f"{org.path}/usage"))


def is_over(response, quota):
    error = expect_error(response, 429, "quota_exceeded", field=quota)
    return not error["retryable"]


def test_a_change_leaves_the_rest(org):
    assert expect(org.api.get(f"{org.path}/quotas")) == NONE
    assert limit(org, vcpus=4, sandboxes=2) == NONE | {"vcpus": 4, "sandboxes": 2}
    assert limit(org, vcpus=None) == expect(org.api.get(f"{org.path}/quotas")) == NONE | {"sandboxes": 2}
    for field, value in (("vcpu", 1), ("vcpus", -1), ("requests_per_second", 0), ("storage_mib", 1 << 62)):
        response = org.server.api.patch(f"{org.path}/quotas", json={field: value})
        expect_error(response, 400, "invalid_request", field=field)


@pytest.mark.parametrize(("quota", "most"), [("sandboxes", 1), ("vcpus", 1), ("memory_mib", 1000)])
def test_of_creates_at_once_only_those_that_fit_succeed(e2b_server, org, quota, most):
    limit(org, **{quota: most})
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: org.api.post("/v1/sandboxes", json={}), range(4)))
    made, *refused = sorted(answers, key=lambda answer: answer.status_code)
    path = f"/v1/sandboxes/{org.api.succeed(made)['target_id']}"
    assert all(is_over(answer, quota) for answer in refused)
    assert is_over(org.api.post(f"{path}:fork"), quota)
    with pytest.raises(e2b.RateLimitException, match="quota"):
        e2b.Sandbox.create(api_key=org.api.key.replace("berth_", "e2b_"))
    assert usage(org).items() >= {"sandboxes": 1, "machines": 1, "vcpus": 1, "memory_mib": 512}.items()

    org.api.succeed(org.api.delete(path))
    assert usage(org).items() >= {"sandboxes": 0, "machines": 0, "vcpus": 0, "memory_mib": 0}.items()


def test_a_suspended_sandbox_gives_back_its_machine(org):
    limit(org, vcpus=1)
    first = org.create(idle_timeout="1s")
    wait_until(lambda: usage(org)["vcpus"] == 0, "the sandbox to be suspended")
    second = org.create()
    assert is_over(first.post("wake"), "vcpus")
    assert is_over(first.post("exec", command=["true"]), "vcpus")
    second.delete()
    assert first.sh("echo back") == "back\n"
    assert usage(org)["days"][0]["starts"] >= 1


def test_a_builds_machine_counts(org):
    limit(org, memory_mib=256)
    build = Build(org.api, "large", dockerfile="FROM base\nRUN true")
    assert "quota of memory" in build.failure()["message"]
    assert usage(org)["machines"] == 0


def test_full_storage_refuses_more_but_loses_nothing(org):
    box = org.create(snapshot_interval=None)
    limit(org, storage_mib=1)
    assert is_over(org.api.put(f"/v1/uploads/{'1' * 64}", content=os.urandom(8 * MIB)), "storage_mib")
    limit(org, storage_mib=None)
    upload(org.api, os.urandom(2 * MIB))
    assert 2 * MIB <= usage(org)["storage_bytes"] < 3 * MIB

    limit(org, storage_mib=2)
    for response in (
        org.api.post("/v1/sandboxes", json={}),
        box.post("checkpoint"),
        box.post("fork"),
        org.api.put(f"/v1/uploads/{'2' * 64}", content=b"more"),
        org.api.post("/v1/templates/more/builds", json={"from": {"template": "base"}}),
    ):
        assert is_over(response, "storage_mib")
    box.write("/tmp/kept", "kept")
    box.act("suspend")
    box.act("wake")
    assert box.read("/tmp/kept") == b"kept"


@pytest.mark.slow
def test_collection_gives_storage_back(org):
    upload(org.api, os.urandom(2 * MIB))
    limit(org, storage_mib=1)
    assert is_over(org.api.post("/v1/sandboxes", json={}), "storage_mib")
    assert org.api.delete("/v1/build-cache").is_success

    def collected():
        expect(org.server.api.post("/v1/admin/store:collect"))
        return usage(org)["storage_bytes"] == 0

    wait_until(collected, "the upload to be collected")
    org.create()


def test_the_rate_is_one_for_both_dialects_and_all_keys(server, org):
    other_key = org.client("read-only").key
    limit(org, requests_per_second=2)
    began = time.monotonic()
    with httpx.Client(base_url=server.url, headers={"X-API-KEY": other_key}, trust_env=False) as theirs:
        answers = []
        while [answer.status_code for answer in answers[-2:]] != [429, 429]:
            assert len(answers) < 200
            answers += [org.api.get("/v1/sandboxes"), theirs.get("/v2/sandboxes")]
    served = [answer for answer in answers if answer.is_success]
    assert served[:2] == answers[:2]
    assert len(served) <= 2 + 2 * (time.monotonic() - began)
    assert expect_error(answers[-2], 429, "rate_limited", field="requests_per_second")["retryable"]
    assert [answer.headers["retry-after"] for answer in answers[-2:]] == ["1", "1"]
    assert sum(day["requests"] for day in usage(org)["days"]) == len(served)
    wait_until(lambda: org.api.get("/v1/sandboxes").is_success, "a request to be let in again")


def test_the_rate_covers_e2bs_commands_and_files(e2b_server, org):
    with e2b.Sandbox.create(api_key=org.api.key.replace("berth_", "e2b_")) as box:
        limit(org, requests_per_second=1)
        with pytest.raises(e2b.RateLimitException):
            [box.files.exists("/") for _ in range(100)]
        limit(org, requests_per_second=None)


@pytest.mark.slow
def test_standing_pools_fit_in_the_quotas(new_server):
    server = new_server(pool_size=1, server_log_level="debug")
    with Organization(server) as org:
        limit(org, vcpus=1)
        for name in ("one", "two"):
            Build(org.api, name, {"template": "base"}).ready()
            assert is_over(org.api.patch(f"/v1/templates/{name}", json={"pool_size": 2}), "vcpus")
            expect(org.api.patch(f"/v1/templates/{name}", json={"pool_size": 1}))

        def filled():
            return set(re.findall(r"pool of (one|two) .*: 1 of 1", server.log()))

        wait_until(lambda: re.search("cannot keep a pool .* quota of vCPUs", server.log()), "the refusal")
        limit(org, vcpus=2)
        wait_until(lambda: filled() == {"one", "two"}, "both pools", timeout=300)


@pytest.mark.slow
@pytest.mark.parametrize("catalog", ["sqlite", "postgres"])
def test_use_and_figures_survive_a_restart(catalog):
    with ExitStack() as stack:
        settings = {}
        if catalog == "postgres":
            settings = {"first_start": True, "catalog_url": stack.enter_context(Postgres()).new_database()}
        server = stack.enter_context(Server(pool_size=0, **settings))
        org = stack.enter_context(Organization(server))
        limit(org, vcpus=1, sandboxes=5, storage_mib=1000)
        expect(org.api.put(f"{org.path}/ceiling", json={"hosts": ["example.com"], "public_ports": False}))
        began = time.monotonic()
        made = httpx.post(
            f"{server.url}/v2/sandboxes",
            json={"templateID": "base"},
            headers={"X-API-KEY": org.api.key},
            timeout=120,
        )
        assert "trafficAccessToken" in made.json()

        def total(figure):
            return sum(day[figure] for day in usage(org)["days"])

        for _ in range(2):
            before = total("vcpu_seconds")
            wait_until(lambda before=before: total("vcpu_seconds") > before, "a second of use")
            server.restart()
            assert before < total("vcpu_seconds") <= time.monotonic() - began
        org.api.base_url = server.url
        assert total("starts") == 1
        assert total("memory_mib_seconds") >= 2 * 512
        assert is_over(org.api.post("/v1/sandboxes", json={}), "vcpus")
        assert expect(org.api.get(f"{org.path}/ceiling"))["hosts"] == ["example.com"]
