"""`berth login`, contexts, and the groups of `berth admin` for organizations."""

import json
import re
import stat
import uuid

import pytest
from harness.cli import Cli
from harness.organizations import Organization


@pytest.fixture
def org(server):
    with Organization(server) as made:
        yield made
        server.api.patch(f"{made.path}/quotas", json={"requests_per_second": None})


@pytest.fixture
def user(tmp_path):
    """The command line of somebody who has no server and no contexts."""
    cli = Cli()
    cli.env |= {"XDG_CONFIG_HOME": str(tmp_path / "config"), "XDG_DATA_HOME": str(tmp_path / "data")}
    cli.file = tmp_path / "config/berth/contexts.json"
    return cli


def who(cli, *before, **options):
    key = json.loads(cli(*before, "whoami", "--json", **options))
    return key["organization"], key["role"]


def test_every_group_has_help_with_examples(user):
    groups = re.findall(r"^  ([\w-]+) +[A-Z]", user("admin", "--help"), re.MULTILINE)
    assert {"org", "api-key", "quota", "ceiling", "usage"} <= set(groups)
    for group in groups:
        assert f"berth admin {group}" in user("help", "admin", group).split("Examples:")[1]


def test_an_operator_sets_up_an_organization(server, berth, user):
    name = f"acme-{uuid.uuid4()}"
    assert berth("admin", "org", "create", name).strip() in berth("admin", "org", "ls")
    key = berth("admin", "api-key", "create", "alice", "--org", name, "--role", "admin")
    berth("admin", "quota", "set", "--org", name, "--memory", "2g", "--sandboxes", "3", "--vcpus", "1")
    berth("admin", "quota", "set", "--org", name, "--vcpus", "unlimited")
    assert name in berth("admin", "usage", "ls")

    user("login", server.url, input=key.encode())
    assert re.search(r"sandboxes +3\nvcpus +unlimited\nmemory_mib +2048\n", user("admin", "quota"))
    assert re.search(r"sandboxes +0 +3\n", user("admin", "usage", "--days", "1"))
    assert "role operator" in user.fails("admin", "quota", "set", "--sandboxes", "9")
    assert "does not exist" in user.fails("admin", "usage", "--org", "default")

    user("admin", "ceiling", "set", "--hosts", "a.test:22,443,b.test", "--hosts", "*.c.test")
    user("admin", "ceiling", "set", "--exemptions", "none", "--public-ports", "no")
    assert json.loads(user("admin", "ceiling", "--json")) == {
        "hosts": ["a.test:22,443", "b.test", "*.c.test"],
        "tls_interception_exemptions": [],
        "public_ports": False,
    }
    assert "d.test is beyond" in user.fails("create", "--allow", "d.test")
    assert re.fullmatch(
        r"hosts +any\nexemptions +any\npublic ports +yes\n", user("admin", "ceiling", "clear")
    )

    user("admin", "api-key", "create", "ci", "--expires-in", "3d")
    assert re.search(r"member +active .* in \d+[dh] +ci\n", user("admin", "api-key", "ls"))
    user("admin", "api-key", "revoke", "ci")
    assert " ci\n" not in user("admin", "api-key", "ls")
    assert "revoked" in user("admin", "api-key", "ls", "--all")
    user("admin", "api-key", "revoke", "alice")
    assert re.search("revoked.*the context is 127.0.0.1", user.fails("ls"))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("quota set", "at least one of its options"),
        ("quota --vcpus 1", "give `set`"),
        ("quota set --vcpus many", "not a whole number"),
        ("quota set --memory 512", "such as 512m"),
        ("quota set --rate 0", "requests_per_second"),
        ("ceiling clear --hosts a.test", "give `set`"),
        ("ceiling set --hosts https://a.test", "is a URL"),
        ("ceiling set --public-ports maybe", "yes or no"),
        ("usage --days 0", "from 1 to 400"),
        ("usage --org nonesuch", "does not exist"),
        ("quotas", "did you mean `berth admin quota`?"),
    ],
)
def test_a_mistake_is_named(berth, args, message):
    assert message in berth.fails("admin", *args.split())


def test_contexts(server, org, user):
    user("login", server.url, "--name", "work", input=org.api.key.encode())
    user("login", server.url, "--name", "look", input=f" {org.client('read-only').key}\r\n".encode())
    assert stat.S_IMODE(user.file.stat().st_mode) == 0o600
    assert re.search(rf"^\* look +{org.name} +read-only +{server.url}$", user("context", "ls"), re.MULTILINE)
    assert org.api.key not in user("context", "ls", "--json")

    assert who(user) == (org.name, "read-only")
    assert who(user, "--context", "work") == who(user, env={"BERTH_CONTEXT": "work"}) == (org.name, "admin")
    variables = {"BERTH_URL": server.url, "BERTH_TOKEN": server.key}
    assert who(user, env=variables)[1] == "operator"
    assert who(user, "--context=work", env=variables)[1] == "admin"
    assert f"BERTH_TOKEN={org.api.key}\n" in user("--context", "work", "env")
    assert "no context 'wrok'" in user.fails("--context", "wrok", "ls")
    assert "no context 'wrok'" in user.fails("context", "use", "wrok")

    user("context", "use", "local")
    assert "no server is running" in user.fails("ls")
    user("context", "use", "work")
    user("logout")
    assert org.api.key not in user.file.read_text()
    assert "no server is running" in user.fails("ls")
    assert who(user, "--context", "look") == (org.name, "read-only")


def test_a_failed_login_saves_nothing(server, user):
    assert "nothing was saved" in user.fails("login", server.url, input=b"berth_" + b"0" * 40)
    assert "an API key" in user.fails("login", server.url, input=b"two words")
    assert "an API key" in user.fails("login", server.url)
    assert "--name" in user.fails("login", server.url, "--name", "local", input=server.key.encode())
    assert not user.file.exists()


def test_a_damaged_file_is_named_and_left_alone(server, user):
    user.file.parent.mkdir(parents=True)
    user.file.write_text('{"contexts": berth_secret')
    for line in (user.fails("ls"), user.fails("login", server.url, input=server.key.encode())):
        assert f"{user.file} is damaged" in line
        assert "berth_secret" not in line
    assert user.file.read_text() == '{"contexts": berth_secret'


def test_a_typed_key_is_not_shown(server, org, user):
    with user.on_terminal("login", server.url) as terminal:
        terminal.expect("API key: ")
        terminal.type(org.api.key + "\n")
        assert terminal.wait() == 0
        assert not terminal.shows(org.api.key)
        assert terminal.shows(f"logged in to {org.name}")
        assert terminal.as_at_first


def test_commands_wait_out_the_rate(server, berth, org, user):
    user("login", server.url, input=org.api.key.encode())
    berth("admin", "quota", "set", "--org", org.name, "--rate", "1")
    assert [who(user) for _ in range(2)] == [(org.name, "admin")] * 2
