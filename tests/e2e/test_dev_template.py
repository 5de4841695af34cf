"""The `dev` template, built by the command in its documentation. Debian's real packages come from a mock
mirror."""

import hashlib
import re
import shlex
import struct
import subprocess
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Server, egress, expect, programs
from harness.builds import Build
from harness.cli import Cli
from harness.contract import ROOT
from harness.images import Image, Registry, busybox_members, directory, file, layer, symlink
from harness.network import Response

MIRROR, REGISTRY = "mirror.example.test", "registry.example.test"
ALLOWED, OTHER = "allowed.example.test", "other.example.test"
IMAGE = f"{REGISTRY}/tools"
KEY = "key-7be1d09a44c3f216"

# Lends a container the sandbox's programs, but not its /etc and so none of its roots.
WITH_PROGRAMS = "-v /usr:/usr:ro"

COLOUR = (0x20, 0x80, 0xC0)
PAGE = f"""<body style="color: white; font: 40px sans-serif">Served by a container
<script>document.body.style.background = "rgb{COLOUR}"</script>"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def repack(archive, folder):
    """In zstd, since an emulated guest would take minutes over xz. Gives its entry in the index."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as tree:
        subprocess.run(["dpkg-deb", "--raw-extract", archive, tree], check=True)
        control = Path(tree, "DEBIAN/control").read_text().rstrip()
        deb = folder / archive.name.replace("%", "_")
        options = ["-Zzstd", "-z1", "--root-owner-group"]
        subprocess.run(["dpkg-deb", *options, "--build", tree, deb], check=True, stdout=subprocess.DEVNULL)
    digest = hashlib.sha256(deb.read_bytes()).hexdigest()
    return f"{control}\nFilename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"


def apt_repository(sandbox):
    """A directory with all that the template installs."""
    lines = (ROOT / "templates/dev/packages").read_text().splitlines()
    archives = programs.debs(sandbox, *(line for line in lines if line and not line.startswith("#")))

    def fill(folder):
        folder.mkdir()
        with ThreadPoolExecutor(4) as pool:
            entries = pool.map(lambda archive: repack(archive, folder), archives)
            (folder / "Packages").write_text("\n".join(entries))

    return programs.cached(f"{archives[0].parent.name}-repository", fill)


def files_of(folder):
    def answer(request):
        path = folder / Path(request.path).name
        return path.read_bytes() if path.is_file() else Response(status=404)

    return answer


def build(server):
    """The mock mirror cannot sign as Debian, so the build starts from a `base` that has it as its source."""
    source = f"deb [trusted=yes] http://{MIRROR}/ /"
    step = f'sudo rm -f /etc/apt/sources.list.d/* && echo "{source}" | sudo tee /etc/apt/sources.list'
    Build(server.api, "mirrored", dockerfile=f"FROM base\nRUN {step}\n").ready()

    (command,) = re.findall(r"^berth (template build .*)", (ROOT / "docs/dev-template.md").read_text(), re.M)
    arguments = [*shlex.split(command), "--build-arg", "BASE=mirrored"]
    with Cli(server_data_dir=server.data_dir).start(*arguments, cwd=ROOT) as building:
        log = building.stderr.read().decode()
        assert building.wait() == 0, log


@pytest.fixture(scope="module")
def registry(module_network):
    """Serves IMAGE from a real registry, behind a mock that gives it a name and TLS."""
    members = [*busybox_members(), symlink("lib", "usr/lib"), symlink("lib64", "usr/lib64")]
    members += [directory("tmp", 0o1777), file("etc/passwd", "root:x:0:0::/:/bin/sh\n")]
    real = module_network.enter_context(Registry())
    real.push(Image(layer(*members, file("www/index.html", PAGE)), docker=True), "tools")

    def relay(request):
        accepted = [("Accept", kind) for kind in request.headers.get_all("Accept", ())]
        answer = real.client.get(request.target, headers=accepted)
        headers = {name: value for name, value in answer.headers.items() if name != "content-length"}
        return Response(answer.content, answer.status_code, headers)

    return module_network.origin(REGISTRY, handler=relay)


@pytest.fixture(scope="module")
def dev_server(module_network):
    with Server(pool_size=0, profiles_packages=MIRROR) as server:
        with server.create() as plain:
            module_network.origin(MIRROR, handler=files_of(apt_repository(plain)), tls=False)
        build(server)
        yield server


@pytest.fixture(scope="module")
def origin(module_network):
    return module_network.origin(ALLOWED)


@pytest.fixture(scope="module")
def sandbox(dev_server, registry):
    expect(dev_server.api.put("/v1/secrets/dev", json={"value": KEY}))
    policy = egress.allowing(REGISTRY, ALLOWED, credentials=egress.lending("dev", ALLOWED)["credentials"])
    with dev_server.create(template="dev", network_policy=policy) as box:
        run(box, f"docker pull {IMAGE}")
        yield box


def run(sandbox, script, status=0):
    """The output of a script. These programs are slow under emulation."""
    request = {"command": ["sh", "-ec", script], "timeout": "900s"}
    result = expect(sandbox.api.post(f"{sandbox.path}:exec", json=request, timeout=None))
    assert result["exit_code"] == status, result
    return result["stdout"]


def intercepted(origin):
    """The paths that were asked for with the key, which only the gateway can have added."""
    return [each.path for each in origin.requests if each.headers["Authorization"] == f"Bearer {KEY}"]


def screenshot(sandbox, url):
    """Its size, and the colour of its first pixel, which no filter of PNG changes."""
    run(sandbox, f"rm -f page.png; chromium --headless --screenshot=page.png --window-size=800,600 {url}")
    png = sandbox.read("page.png")
    offset, packed = 8, b""
    while offset < len(png):
        size, kind = struct.unpack_from(">I4s", png, offset)
        if kind == b"IDAT":
            packed += png[offset + 8 : offset + 8 + size]
        offset += size + 12
    return struct.unpack_from(">II", png, 16), tuple(zlib.decompress(packed)[1:4])


def test_containers_and_screenshots_before_and_after_a_suspend(sandbox, origin):
    run(sandbox, f"docker run -d --name web -p 8000:80 {IMAGE} httpd -f -h /www")

    def use(path):
        assert screenshot(sandbox, "http://localhost:8000") == ((800, 600), COLOUR)
        fetched = run(sandbox, f"docker run --rm {WITH_PROGRAMS} {IMAGE} curl -sS {origin.url}{path}")
        assert fetched == f"hello from {ALLOWED}\n"
        assert path in intercepted(origin)

    use("/before")
    sandbox.act("suspend")
    assert sandbox.get()["state"] == "suspended"
    sandbox.act("wake")
    use("/after")


def test_a_container_is_refused_what_the_sandbox_is(sandbox, network):
    other = network.origin(OTHER)
    fetch = f"curl -sS -o /dev/null -w '%{{http_code}}' {other.url}"
    assert run(sandbox, f"docker run --rm {WITH_PROGRAMS} {IMAGE} {fetch}") == "403"
    assert other.connections == []


def test_programs_trust_the_gateway_on_a_network_of_their_own(sandbox, origin):
    run(sandbox, "docker network create own")
    run(sandbox, f"docker run -d --name idle --network own {WITH_PROGRAMS} {IMAGE} sleep 3600")
    fetchers = {
        "/python": "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' {}",
        "/node": "node -e 'https.get(process.argv[1], answer => answer.resume())' {}",
        "/apt": "/usr/lib/apt/apt-helper download-file {} /tmp/apt",
        "/git": "git ls-remote {} || true",
    }
    for path, fetcher in fetchers.items():
        run(sandbox, f"docker exec idle {fetcher.format(origin.url + path)}")
        assert any(each.startswith(path) for each in intercepted(origin)), path


@pytest.mark.parametrize("variable", ["BERTH_TRUST=off", "CURL_CA_BUNDLE=/missing"])
def test_a_containers_own_variables_win(sandbox, origin, variable):
    no_roots = 77
    run(sandbox, f"docker run --rm -e {variable} {WITH_PROGRAMS} {IMAGE} curl -sS {origin.url}", no_roots)


@pytest.mark.parametrize("buildkit", [1, 0])
def test_a_build_has_the_roots_and_its_image_does_not(sandbox, buildkit):
    sandbox.write("app/Dockerfile", f'FROM {IMAGE}\nRUN md5sum <"$SSL_CERT_FILE" >/seen\n')
    run(sandbox, f"DOCKER_BUILDKIT={buildkit} docker build --no-cache -t app app")
    assert run(sandbox, "docker run --rm app cat /seen") == run(sandbox, 'md5sum <"$SSL_CERT_FILE"')
    run(sandbox, "docker save -o app.tar app")
    assert b"dev/berth" not in sandbox.read("app.tar")


def test_containers_are_within_the_limits_of_commands(sandbox):
    options = "--cgroupns host --memory 64m --cpus 0.5 --pids-limit 20"
    script = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); pwd; cat memory.max cpu.max pids.max"
    cgroup, *limits = run(sandbox, f"docker run --rm {options} {IMAGE} sh -c '{script}'").splitlines()
    assert cgroup.startswith("/sys/fs/cgroup/commands/docker/")
    assert limits == [str(64 << 20), "50000 100000", "20"]
    assert run(sandbox, "docker info -f '{{.Driver}}'") == "overlay2\n"


def test_start_docker_restarts_a_daemon_that_was_killed_and_reports_one_that_fails(dev_server):
    with dev_server.create(template="dev") as box:
        first = run(box, "pidof dockerd")
        assert run(box, "start-docker; pidof dockerd") == first
        run(box, f"sudo kill -9 {first.strip()}; sudo flock /run/lock/dockerd true")
        run(box, "sudo cp /etc/docker/daemon.json /tmp; echo nonsense | sudo tee /etc/docker/daemon.json")
        assert "daemon.json" in run(box, "start-docker 2>&1", status=1)
        run(box, "sudo cp /tmp/daemon.json /etc/docker; start-docker; docker ps")


def test_a_template_from_it_keeps_the_images_that_its_build_pulled(dev_server, registry):
    dockerfile = f"FROM dev\nRUN start-docker && docker pull {IMAGE}\n"
    Build(dev_server.api, "stocked", dockerfile=dockerfile, network_policy=egress.allowing(REGISTRY)).ready()
    with dev_server.create(template="stocked") as box:
        assert run(box, f"docker run --rm {IMAGE} echo hello") == "hello\n"
