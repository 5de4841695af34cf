"""`berth admin` for profiles, system templates and pools."""

import json

import pytest
from harness import Server, expect, expect_error, wait_until
from harness.builds import Build
from harness.cli import Cli
from harness.egress import allowing, statuses
from harness.organizations import Organization

SYSTEM = {"Berth-Organization": "system"}


@pytest.fixture(scope="module")
def server():
    with Server(pool_size=1, profiles_fixed="fixed.example.com") as own:
        yield own


@pytest.fixture(scope="module")
def berth(server):
    return Cli(server_data_dir=server.data_dir)


def listed(berth, group):
    return json.loads(berth("admin", group, "ls", "--json"))


def test_a_profile_changes_under_a_running_sandbox(server, berth, network):
    hosts = ("one.example.com", "two.example.com")
    urls = [f"http://{host}/" for host in hosts]
    for host in hosts:
        network.origin(host, tls=False)
    berth("admin", "profile", "set", "inner", hosts[0])
    berth("admin", "profile", "set", "@ci", "@inner", "@fixed", "git.example.com:22,443")
    with server.create(network_policy=allowing("@ci")) as sandbox:
        assert statuses(sandbox, *urls) == [200, 403]
        berth("admin", "profile", "set", "inner", hosts[1])
        assert statuses(sandbox, *urls) == [403, 200]

        for words, says in [
            (("set", "inner", "@ci"), "circle"),
            (("set", "inner", "@none"), "no profile"),
            (("set", "inner", "https://example.com"), "https://example.com"),
            (("set", "a b", "example.com"), "a b"),
            (("set", "fixed", "example.com"), "settings"),
            (("rm", "packages"), "settings"),
            (("rm", "inner"), "ci names inner"),
            (("rm", "none"), "no profile"),
        ]:
            assert says in berth.fails("admin", "profile", *words)
        server.restart()
        assert {each["name"]: (each["source"], each["hosts"]) for each in listed(berth, "profile")} == {
            "ci": ("api", ["@inner", "@fixed", "git.example.com:22,443"]),
            "fixed": ("settings", ["fixed.example.com"]),
            "inner": ("api", [hosts[1]]),
            "packages": ("settings", []),
        }
        assert "git.example.com:22,443" in berth("admin", "profile", "ls")
        assert statuses(sandbox, *urls) == [403, 200]
        berth("admin", "profile", "rm", "ci")
        assert statuses(sandbox, *urls) == [403, 403]


def test_only_an_operator_acts_as_system_and_only_on_templates(server):
    with Organization(server) as org:
        expect(server.api.get("/v1/templates", headers=SYSTEM))
        expect_error(org.api.delete("/v1/templates/tools", headers=SYSTEM), 403, "forbidden")
        expect_error(server.api.get("/v1/sandboxes", headers=SYSTEM), 400, "invalid_request")
        expect_error(
            server.api.get("/v1/templates", headers={"Berth-Organization": org.name}), 400, "invalid_request"
        )


@pytest.mark.slow
def test_a_system_template_serves_every_organization(server, berth, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM base\nCOPY note /note\n")
    (tmp_path / "note").write_text("shared")
    berth("admin", "template", "build", "-t", "tools", tmp_path)
    berth("admin", "template", "tag", "tools", "stable")
    assert "tools" in berth("admin", "template", "ls", "-q").split()

    def pool():
        return [
            (each["organization"], each["ready"])
            for each in listed(berth, "pool")
            if each["template"] == "tools"
        ]

    berth("admin", "pool", "set", "tools", "2", "--org", "system")
    wait_until(lambda: pool() == [("system", 2)], "its pool to fill", timeout=120)
    assert "tools" in berth("admin", "pool", "ls")
    assert "whole number" in berth.fails("admin", "pool", "set", "tools", "many")
    assert "max_size" in berth.fails("admin", "pool", "set", "tools", "99", "--org", "system")

    with Organization(server) as org:
        sandbox = org.create(template="tools:stable")
        assert f"{sandbox.id} started from the pool" in server.log()
        berth("admin", "pool", "set", "tools", "0", "--org", "system")
        wait_until(lambda: not pool(), "its pool to go")

        shown = org.api.list_all("/v1/templates", limit=1)
        assert [each["name"] for each in shown if each["system"]] == ["tools", "code-interpreter-v1", "base"]
        assert org.api.list_all("/v1/templates/tools/builds") == []
        expect_error(org.api.delete("/v1/templates/tools"), 403, "forbidden")

        derived = Build(org.api, "mine", dockerfile="FROM tools\nUSER root\nRUN echo -n ' and mine' >> /note")
        while derived.get()["state"] not in ("ready", "failed"):
            expect(server.api.post("/v1/admin/store:collect"))
        derived.ready()
        sandbox.act("suspend")
        berth("admin", "template", "rm", "tools")
        expect(server.api.post("/v1/admin/store:collect"))
        expect_error(org.api.post("/v1/sandboxes", json={"template": "tools"}), 404, "not_found")
        sandbox.act("wake")
        assert sandbox.read("/note") == b"shared"
        assert org.create(template="mine").read("/note") == b"shared and mine"

    actions = {entry["action"] for entry in server.api.list_all("/v1/admin/organizations/system/audit")}
    assert {"POST /v1/templates/{template}/builds", "DELETE /v1/templates/{template}"} <= actions
