"""The operator's profiles, and the one that is made from the host's own mirrors."""

import base64
import json
import platform
import re
import subprocess
from ipaddress import ip_network
from types import SimpleNamespace
from urllib.parse import urlsplit

import e2b_code_interpreter
import pytest
from harness import Server, expect_error, packages
from harness.cli import Cli
from harness.e2b_env import e2b_variables
from harness.egress import allowing, log, statuses
from harness.interpreter import INTERPRETER, prepare_interpreter
from harness.network import PRIVATE_RANGE, Response, pages

PIP, NPM = "pip.corp.test", "npm.corp.test"
PASSWORD, TOKEN = "pip-pass/word", "npm-t0ken"
PRIVATE = [str(ip_network(PRIVATE_RANGE)[number]) for number in (41, 42, 43)]
VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "NPM_CONFIG_REGISTRY", "npm_config_registry")


def profiles(server):
    return {profile["name"]: profile["rules"] for profile in server.api.list_all("/v1/profiles")}


def configure_tools(patch, directory, pip="", npm=""):
    """In place of whatever this host has."""
    for name in VARIABLES:
        patch.delenv(name, raising=False)
    for name, text in (
        ("PIP_CONFIG_FILE", pip),
        ("NPM_CONFIG_USERCONFIG", npm),
        ("NPM_CONFIG_GLOBALCONFIG", ""),
    ):
        (directory / name).write_text(text)
        patch.setenv(name, str(directory / name))


def behind(authorization, bodies):
    serve = pages(bodies)
    return lambda request: (
        serve(request) if request.headers["Authorization"] == authorization else Response("", 401)
    )


@pytest.fixture(scope="module")
def company(module_network, tmp_path_factory):
    """A host whose pip and npm use mirrors on a private network, and log in to them."""
    basic = "Basic " + base64.b64encode(f"ci:{PASSWORD}".encode()).decode()
    pip = module_network.origin(PIP, address=PRIVATE[0], handler=behind(basic, packages.pip_index()))
    registry = packages.npm_registry(f"https://{NPM}")
    npm = module_network.origin(NPM, address=PRIVATE[1], handler=behind(f"Bearer {TOKEN}", registry))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPANY_TOKEN", TOKEN)
        configure_tools(
            patch,
            tmp_path_factory.mktemp("tools"),
            pip=f"[global]\nindex-url = https://ci:{PASSWORD.replace('/', '%2F')}@{PIP}/simple\n",
            npm=f"registry=https://{NPM}/npm/\n//{NPM}/:_authToken=${{COMPANY_TOKEN}}\n",
        )
        with Server(pool_size=0, profiles_ci="@packages git.example.com:22") as server:
            patch.undo()
            yield SimpleNamespace(server=server, pip=pip, npm=npm, basic=basic)


def test_the_guest_is_pointed_at_the_mirrors_and_never_holds_their_logins(company):
    rules = profiles(company.server)["ci"]
    for host, port in ((PIP, 443), (NPM, 443), ("git.example.com", 22)):
        assert {"domain": host, "ports": [port]} in rules

    with company.server.create(network_policy=allowing(PIP), env={"UV_DEFAULT_INDEX": "own"}) as sandbox:
        index, archive = f"{company.pip.url}/simple/greet/", f"{company.npm.url}/npm/greet.tgz"
        # A tenant's own rule opens no private address.
        assert statuses(sandbox, index) == [403]
        assert PIP not in sandbox.sh("env")

        sandbox.update(network_policy=allowing("@ci"))
        assert statuses(sandbox, index, archive) == [200, 200]
        seen = sandbox.sh("env; echo; sudo env")
        for variable in (f"PIP_INDEX_URL=https://{PIP}/simple", f"NPM_CONFIG_REGISTRY=https://{NPM}/npm/"):
            assert seen.splitlines().count(variable) == 2
        assert "UV_DEFAULT_INDEX=own" in seen
        assert sandbox.sh("echo $PIP_INDEX_URL", env={"PIP_INDEX_URL": "mine"}) == "mine\n"
        shown = seen + json.dumps([rules, log(sandbox)]) + company.server.log()
        assert not any(login in shown for login in ("pip-pass", TOKEN, company.basic))

        sandbox.exec("curl", "-X", "PUT", archive)
        assert not any(
            each.method == "PUT" and each.headers["Authorization"] for each in company.npm.requests
        )

        override = {"host": NPM, "headers": {"X-HTTP-Method-Override": "DELETE"}}
        sandbox.update(network_policy=allowing("@ci", credentials=[override]))
        assert statuses(sandbox, index, archive) == [200, 401]
        assert "Authorization" not in company.npm.requests[-1].headers


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "pip install -q greet && python3 -c 'import greet; greet.main()'",
        "npm install --silent --no-audit @example/greet && node node_modules/@example/greet",
    ],
)
def test_installing_from_a_mirror(company, script):
    berth = Cli(server_data_dir=company.server.data_dir)
    assert berth("run", "--allow", "@packages", "--", "sh", "-c", script) == "hello\n"


@pytest.mark.slow
def test_a_cell_of_the_code_interpreter_installs_from_the_mirror(company, monkeypatch):
    prepare_interpreter(company.server)
    for name, value in e2b_variables(company.server).items():
        monkeypatch.setenv(name, value)
    with company.server.create(template=INTERPRETER, network_policy=allowing("@packages")) as sandbox:
        box = e2b_code_interpreter.Sandbox.connect(sandbox.id.removeprefix("sbx_").replace("-", ""))
        assert box.run_code("!pip install -q greet\nimport greet; greet.main()").logs.stdout == ["hello\n"]


def pip_defaults():
    script = "from pip._internal.models.index import PyPI; print(PyPI.netloc, PyPI.file_storage_domain)"
    return subprocess.check_output(["python3", "-c", script], text=True).split()


@pytest.mark.slow
def test_with_no_mirrors_it_has_the_tools_defaults(new_server, network, monkeypatch, tmp_path):
    """The mock resolver answers for those names."""
    configure_tools(monkeypatch, tmp_path)
    registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True, cwd="/").strip()
    registry_host = urlsplit(registry).hostname
    # A person's account at the public registry is not lent.
    configure_tools(
        monkeypatch, tmp_path, npm=f"registry={registry}\n//{registry_host}/:_authToken={TOKEN}\n"
    )
    index_host, files_host = pip_defaults()
    link = Response(f'<a href="https://{files_host}/files/{packages.WHEEL_NAME}">x</a>')
    link.headers["Content-Type"] = "text/html"
    network.origin(index_host, handler=lambda _: link)
    network.origin(files_host, handler=pages(packages.pip_index()))
    npm = network.origin(registry_host)

    sandbox = new_server(pool_size=0).create(network_policy=allowing("@packages"))
    assert "_INDEX" not in sandbox.sh("env")
    sandbox.sh("pip install -q greet")
    assert statuses(sandbox, npm.url) == [200]
    assert "Authorization" not in npm.requests[0].headers

    listing = sandbox.sh("find /etc/apt -name '*sources.list' -print -quit").strip()
    source = urlsplit(re.search(r"https?://\S+", sandbox.read(listing).decode())[0])
    repository = pages(packages.apt_repository(tmp_path))
    apt = network.origin(source.hostname, port=source.port, tls=source.scheme == "https", handler=repository)
    sandbox.write(listing, f"deb [trusted=yes] {apt.url}/apt /\n", user="root")
    sandbox.sh("sudo apt-get -qq update && sudo apt-get -qq install greet")
    assert sandbox.read("/greeting") == b"hello\n"


@pytest.mark.slow
@pytest.mark.skipif(platform.freedesktop_os_release()["ID"] != "debian", reason="only Debian's sources count")
def test_it_has_the_mirror_that_the_hosts_apt_uses(new_server, network, monkeypatch, tmp_path):
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    release = f"Origin: Debian\nCodename: {suite}\nComponents: main\nDate: Sat, 01 Jan 2022 00:00:00 UTC\n"
    bodies = {
        f"/dists/{suite}/Release": release,
        f"/dists/{suite}/main/binary-amd64/Packages": "Package: a\n",
    }
    mirror = network.origin(address=PRIVATE[2], port=3142, tls=False, handler=pages(bodies))
    (tmp_path / "sources.list").write_text(f"deb [trusted=yes arch=amd64] {mirror.url} {suite} main\n")
    (tmp_path / "lists").mkdir()
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "-"; Dir::Etc::Parts "-";\n'
        f'Dir::State::Lists "{tmp_path}/lists"; Dir::Cache ""; APT::Sandbox::User "root";\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    subprocess.run(["apt-get", "-qq", "update"], check=True)

    sandbox = new_server(pool_size=0).create(network_policy=allowing("@packages"))
    assert statuses(sandbox, f"{mirror.url}/dists/{suite}/Release") == [200]


def test_the_operator_names_profiles_in_the_file_and_by_variable(tmp_path):
    config = tmp_path / "berth.ini"
    config.write_text(
        "[profiles]\npackages = mirror.example.com:8443\nGit = git.example.com:22,443, @packages\n"
        "git = 203.0.113.0/24\nold = replaced.example.com\n"
    )
    server = Server(pool_size=0, profiles_old="*.example.org")
    server.program = ["sh", "-c", f'exec "$@" --config {config}', "sh", *server.program]
    with server:
        mirror = {"domain": "mirror.example.com", "ports": [8443]}
        assert profiles(server) == {
            "git": [{"domain": "git.example.com", "ports": [22, 443]}, mirror, {"cidr": "203.0.113.0/24"}],
            "old": [{"wildcard_domain": "*.example.org"}],
            "packages": [mirror],
        }
        response = server.api.post("/v1/sandboxes", json={"network_policy": allowing("@gti")})
        expect_error(
            response, 400, "invalid_request", says='no profile "gti"; this server has: git, old, packages'
        )


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"profiles_a": "https://example.com"}, "profiles.a"),
        ({"profiles_a": "@b"}, 'no profile "b"'),
        ({"profiles_a": "@b", "profiles_b": "@a"}, "circle"),
        ({"egress_resolver": "dns.example.com"}, "resolver"),
        ({"egress_allow_private": "203.0.113.0/33"}, "allow_private"),
        ({"egress_deny": "*"}, "deny"),
        ({"egress_proxy": "socks5://user:hush@example.com:1080"}, "proxy"),
        ({"egress_ca_file": "/nonexistent.pem"}, "ca_file"),
    ],
)
def test_a_wrong_setting_stops_the_server(tmp_path, settings, says):
    line = Cli(**settings).fails("serve", "--data-dir", tmp_path, "--listen", "127.0.0.1:0")
    assert says in line
    assert "hush" not in line
