"""Imported images in real guests."""

import shutil
import struct
from pathlib import Path

import pytest
from harness import Server, lookalikes
from harness.builds import Build
from harness.images import Image, Registry, busybox, directory, file, hard_link, layer, symlink

NET_RAW_CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def registry():
    with Registry() as running:
        yield running


@pytest.fixture(scope="module")
def server(registry):
    with Server(pool_size=0, **registry.settings) as running:
        yield running


@pytest.fixture(scope="module")
def template(server, registry):
    def make(name, image, **resources):
        source = {"image": registry.push(image, name)}
        Build(server.api, name, source, resources={"memory_mib": 256, **resources}).ready()
        return name

    return make


def run_probe(sandbox, **fields):
    result = sandbox.exec("probe", **fields)
    assert result["exit_code"] == 0, result
    identity, *variables = result["stdout"].splitlines()
    return identity, dict(variable.split("=", 1) for variable in variables)


def wrong_kinds():
    """Each name that the agent needs is taken by something else."""
    names = [
        file("dev"),
        symlink("proc", "/"),
        symlink("sys", "nowhere"),
        symlink("run", "/tmp"),
        file("lib"),
    ]
    return lookalikes.scratch()[:-1024] + layer(*names, symlink("etc", "gone"))


@pytest.mark.parametrize(
    "make, user, identity",
    [
        pytest.param(lookalikes.fedora, "app", "1000:1000 /"),
        pytest.param(lookalikes.scratch, "4242:77", "4242:77 /"),
        pytest.param(lookalikes.distroless, "65532", "65532:65532 /", marks=slow),
        pytest.param(wrong_kinds, "", "0:0 /", marks=slow),
    ],
)
def test_an_image_starts_with_no_shell(server, template, make, user, identity):
    name = template(make.__name__.replace("_", "-"), Image(make(), User=user))
    with server.create(template=name) as sandbox:
        assert run_probe(sandbox)[0] == identity
        sandbox.write("/tmp/new/file", "text")
        assert sandbox.read("/tmp/new/file") == b"text"
        assert b"localhost" in sandbox.read("/etc/hosts")
        assert sandbox.read("/etc/resolv.conf").startswith(b"nameserver ")


@pytest.fixture(scope="module")
def alpine(server, template):
    program = lookalikes.probe("musl-gcc", "-static")
    tools = Path(shutil.which("busybox")).read_bytes()
    files = layer(
        directory("home/app", 0o700, uid=1000, gid=1000),
        directory("var/run/database", 0o2775, uid=70, gid=70),
        directory("srv/work", uid=1000),
        file("opt/tools/only-here", program, mode=0o755),
        file("opt/tools/setuid", program, mode=0o4755, uid=70),
        hard_link("opt/tools/again", "opt/tools/only-here"),
        file("opt/capable/cat", tools, mode=0o755, xattrs={"security.capability": NET_RAW_CAPABILITY}),
        file("opt/deleted"),
        *(file(f"opt/many/file-{number}", str(number)) for number in range(2000)),
    )
    env = ["PATH=/opt/tools:/usr/bin:/bin", "A=image", "B=image", "C=image"]
    image = Image(
        lookalikes.alpine(),
        files,
        layer(file("opt/.wh.deleted")),
        Env=env,
        User="app",
        WorkingDir="/srv/work",
    )
    with server.create(template=template("alpine", image), env={"B": "create", "C": "create"}) as sandbox:
        yield sandbox


def test_the_images_settings_apply_until_they_are_overridden(alpine):
    identity, env = run_probe(alpine, env={"C": "command"})
    assert identity == "1000:1000 /srv/work"
    assert [env[name] for name in ("A", "B", "C", "HOME")] == ["image", "create", "command", "/home/app"]
    assert alpine.sh("which only-here; id -G") == "/opt/tools/only-here\n1000 10\n"
    assert run_probe(alpine, user="root", cwd="/etc")[0] == "0:0 /etc"


def test_the_guest_sees_what_the_layers_made(alpine):
    listing = alpine.sh("stat -c '%a %u:%g' /home/app /run/database /opt/tools/again /opt/tools/setuid")
    assert listing.splitlines() == ["700 1000:1000", "2775 70:70", "755 0:0", "4755 70:0"]
    assert alpine.sh("stat -c %h /opt/tools/again") == "2\n"
    assert "CapEff:\t0000000000002000" in alpine.sh("/opt/capable/cat /proc/self/status")
    assert alpine.sh("ls /opt") == "capable\nmany\ntools\n"
    assert (
        alpine.sh("cat /opt/many/* | wc -c; touch /srv/work/x")
        == f"{sum(len(str(n)) for n in range(2000))}\n"
    )


def test_the_disk_grows_to_the_sandboxs_size(alpine):
    blocks = int(alpine.sh("stat -fc %b /"))
    assert 0.95 < blocks / 256 / alpine.get()["resources"]["disk_mib"] <= 1
    script = "mkdir /a /b /c; head -c 40000000 /dev/zero >/c/f; touch /opt/many/new; sync; dmesg"
    assert "EXT4-fs error" not in alpine.sh(script, user="root")


@slow
def test_a_tiny_image_on_a_vast_disk(server, template):
    name = template("vast", Image(busybox()), disk_mib=512 << 10)
    with server.create(template=name) as sandbox:
        assert int(sandbox.sh("stat -fc %b /")) > 500 << 18


def test_a_refusal_reaches_the_builds_owner(server, registry):
    reference = registry.push(Image(layer(file("../evil"))), "hostile")
    assert "the path leads outside the image" in str(
        Build(server.api, "hostile", {"image": reference}).failure()
    )
