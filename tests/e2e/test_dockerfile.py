"""Dockerfiles, built by the command line. tests/unit/test_dockerfile.c covers their syntax."""

import gzip
import lzma
import os
import shutil

import pytest
from harness import images
from harness.builds import Build, upload
from harness.cli import Cli
from harness.images import Image, Registry, busybox, layer
from harness.server import Server

DOCKERFILE = r"""
ARG IMAGE
FROM --platform=$BUILDPLATFORM $IMAGE AS tools
WORKDIR /out
RUN echo built >tool && chown app:app tool && chmod 4750 tool && ln -s tool link && \
    # a comment within the command
    mkdir -m 700 private && echo 1 >a.so && echo 2 >b.so

FROM $IMAGE AS never
RUN --mount=type=secret,id=x false

from $IMAGE
LABEL a=b
EXPOSE 80
ARG VERSION=1 FOLDER=src
ENV PATH=/app/bin:$PATH GREETING="hello  world" BEFORE=${GREETING:-unset}
ENV LEGACY $VERSION and more
WORKDIR /app
COPY . context
COPY --chown=app --chmod=640 $FOLDER/*.txt alias ./picked/
COPY --link --chown=77 src/a.txt /absolute/renamed
ADD bundle.tar.gz other.tar.xz plain.gz /added/
COPY --from=tools /out /whole
COPY --from=0 /out/*.so /out/link /some/
COPY <<EOF <<-"RAW" notes/
version $VERSION in "$LEGACY"
EOF
	$VERSION
	RAW
WORKDIR /scratch
RUN rmdir /scratch
RUN pwd >/app/remade
WORKDIR /app
RUN <<EOF
#!/bin/awk -f
BEGIN { print "by awk" >"/app/script" }
EOF
SHELL ["env", "VIA=shell", "sh", "-c"]
RUN setsid sleep 1000 & echo $VERSION $VIA >arg
RUN ["sh", "-c", "pidof sleep >survivors; echo '$VERSION' >exec"]
USER app
WORKDIR mine
CMD ["false"]
"""


def write(root, files):
    for name, contents in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


@pytest.fixture(scope="module")
def registry():
    with Registry() as running:
        yield running


@pytest.fixture(scope="module")
def image(registry):
    links = layer(images.directory("real"), images.symlink("absolute", "/real"))
    return registry.push(
        Image(busybox(), links, Env=["PATH=/bin", "INHERITED=yes"], Cmd=["python3"]), "box:1"
    )


@pytest.fixture(scope="module")
def server(registry):
    with Server(pool_size=0, **registry.settings) as own:
        yield own


@pytest.fixture(scope="module")
def berth(server):
    return Cli(server_data_dir=server.data_dir)


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    write(outside, {"host-only": "of the host"})
    root = outside / "context"
    bundle = layer(images.file("in/gz", "gz", uid=5, gid=6), images.hard_link("in/same", "in/gz"))
    write(
        root,
        {
            "Dockerfile": b"\xef\xbb\xbf" + DOCKERFILE.replace("\n", "\r\n").encode(),
            ".dockerignore": "**/*.log\nsecrets\n!secrets/public\n*.gz\n!plain.gz\n!bundle.*\n",
            "src/a.txt": "a",
            "src/b.txt": "b",
            "src/debug.log": "log",
            "src/run me.sh": "#!/bin/sh\n",
            "secrets/key": "key",
            "secrets/public": "public",
            "bundle.tar.gz": gzip.compress(bundle),
            "other.tar.xz": lzma.compress(layer(images.file("xz", "xz"))),
            "plain.gz": gzip.compress(b"not a tar"),
        },
    )
    (root / "src/run me.sh").chmod(0o755)
    (root / "alias").symlink_to("/src/b.txt")
    (root / "to-key").symlink_to("secrets/key")
    (root / "escape").symlink_to(outside / "host-only")
    (root / "climb").symlink_to("..")
    return root


def build(berth, context, image, *options):
    """The reference of what it built."""
    return berth("template", "build", "-t", "app", "--build-arg", f"IMAGE={image}", *options, context).strip()


@pytest.fixture(scope="module")
def first(berth, context, image):
    return build(berth, context, image, "--build-arg", "VERSION=7")


@pytest.fixture(scope="module")
def built(server, first):
    with server.create(template=first) as sandbox:
        yield sandbox


def test_variables_user_and_directory_are_as_in_docker(built):
    variables = dict(line.split("=", 1) for line in built.exec("env")["stdout"].splitlines())
    wanted = {"PATH": "/app/bin:/bin", "GREETING": "hello  world", "BEFORE": "unset", "LEGACY": "7 and more"}
    assert variables | wanted | {"INHERITED": "yes", "HOME": "/home/app"} == variables
    assert "VERSION" not in variables
    assert built.sh("pwd; id -un; stat -c %U . ..") == "/app/mine\napp\napp\nroot\n"


def test_run_in_each_form(built):
    assert built.sh("cd /app; cat script arg exec") == "by awk\n7 shell\n$VERSION\n"


def test_a_working_directory_that_was_removed_is_made_again(built):
    assert built.read("/app/remade") == b"/scratch\n"


def test_processes_do_not_outlive_their_run(built):
    assert built.read("/app/survivors") == b""


def test_dockerignore_applies(built):
    assert built.sh("cd /app/context; find src secrets -type f | sort").splitlines() == [
        "secrets/public",
        "src/a.txt",
        "src/b.txt",
        "src/run me.sh",
    ]


def test_copy_sets_owners_and_modes(built):
    paths = "/app/picked/* /real/renamed /app/context/src/run*"
    assert built.sh(f"stat -c '%n %u:%g %a' {paths}").splitlines() == [
        "/app/picked/a.txt 1000:1000 640",
        "/app/picked/alias 1000:1000 640",
        "/app/picked/b.txt 1000:1000 640",
        "/real/renamed 77:77 644",
        "/app/context/src/run me.sh 0:0 755",
    ]


def test_a_link_is_followed_within_the_context_only_when_it_is_named(built, context):
    assert built.read("/app/picked/alias") == b"b"
    assert built.sh("readlink /app/context/escape") == f"{context.parent}/host-only\n"
    assert built.exec("grep", "-r", "of the host", "/app")["stdout"] == ""


@pytest.mark.parametrize("source", ["escape", "climb/host-only", "../host-only", "to-key", "secrets/key"])
def test_nothing_outside_the_context_can_be_named(berth, context, source):
    dockerfile = f"FROM scratch\nCOPY {source} /x\n".encode()
    said = berth.fails("template", "build", "-t", "leak", "-f", "-", context, input=dockerfile)
    assert f"line 2: there is no {source} in the context" in said
    assert (".dockerignore" in said) == (source == "secrets/key")


def test_add_unpacks_only_archives(built):
    shown = built.sh("cd /added; cat in/gz xz; zcat plain.gz; stat -c ' %u:%g %h' in/same")
    assert shown == "gzxznot a tar 5:6 2\n"


def test_copy_from_a_stage_keeps_owners_modes_and_links(built):
    assert built.sh("cd /whole; stat -c '%n %U %a' tool private; readlink link").splitlines() == [
        "tool app 4750",
        "private root 700",
        "tool",
    ]
    assert built.sh("cd /some; find . -type f | sort | xargs cat") == "1\n2\nbuilt\n"


def test_here_documents(built):
    assert built.read("/app/notes/EOF") == b'version 7 in "7 and more"\n'
    assert built.read("/app/notes/RAW") == b"$VERSION\n"


def test_a_fresh_checkout_rebuilds_from_the_cache(berth, context, image, first, tmp_path):
    checkout = shutil.copytree(context, tmp_path / "again", symlinks=True, copy_function=shutil.copy)
    write(checkout, {"src/ignored.log": "new"})
    os.utime(checkout / "src/a.txt", (1, 1))
    assert build(berth, checkout, image, "--build-arg", "VERSION=7") == first


@pytest.mark.slow
def test_a_changed_file_reruns_only_the_steps_from_its_copy(server, berth, image, tmp_path):
    steps = (
        "COPY lock /\nRUN cat /proc/sys/kernel/random/uuid >/installed\nCOPY code /\nRUN cp /code /built\n"
    )
    write(tmp_path, {"Dockerfile": f"FROM {image}\n{steps}", "lock": "1"})
    seen = []
    for code in "12":
        write(tmp_path, {"code": code})
        berth("template", "build", "-t", "layers", tmp_path)
        with server.create(template="layers") as sandbox:
            assert sandbox.read("/built") == code.encode()
            seen.append(sandbox.read("/installed"))
    assert seen[0] == seen[1]


@pytest.mark.slow
def test_target_chooses_the_stage(server, berth, context, image):
    with server.create(template=build(berth, context, image, "--target", "TOOLS")) as tools:
        assert tools.sh("pwd; cat tool; test -e /app || echo alone") == "/out\nbuilt\nalone\n"


@pytest.mark.slow
def test_copy_into_scratch_needs_no_shell(server, image):
    dockerfile = f"""
        FROM scratch AS small
        COPY --from={image} /bin/busybox /tools/cat
        COPY hello /
        FROM scratch
        COPY --from=small / /
        COPY --from=base /usr/*/os-release /usr/lib/modules /found/
    """
    context = upload(server.api, gzip.compress(layer(images.file("hello", "hi"))))
    Build(server.api, "bare", dockerfile=dockerfile, context=context).ready()
    with server.create(template="bare") as sandbox:
        assert sandbox.exec("/tools/cat", "hello")["stdout"] == "hi"
        assert [entry["name"] for entry in sandbox.files("list", path="/tools")["entries"]] == ["cat"]
        assert [entry["name"] for entry in sandbox.files("list", path="/found")["entries"]] == ["os-release"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "says"),
    [
        ("COPY --from={image} /absent /x", "there is no /absent"),
        ("COPY --from={image} /etc/passwd /etc/group /x", "the destination must end in /"),
        ("COPY --chown=nobody-here <<A /x\nA", "nobody-here"),
        ("USER nobody-here", "nobody-here"),
        ('RUN ["absent"]', "cannot run absent"),
    ],
)
def test_a_step_that_cannot_work_says_why(server, image, step, says):
    dockerfile = f"FROM {image}\n{step.format(image=image)}"
    cause = Build(server.api, "broken", dockerfile=dockerfile).failure()["message"]
    assert says in cause.split(step.split("\n")[0].format(image=image))[-1]


@pytest.mark.slow
def test_an_archive_cannot_take_the_servers_memory(server, image):
    context = upload(server.api, layer(images.file("a.txz", images.xz_with_vast_dictionary(layer()))))
    build = Build(server.api, "bomb", dockerfile=f"FROM {image}\nADD a.txz /", context=context)
    assert "a.txz: its xz dictionary is over 128 MiB" in build.failure()["message"]


@pytest.mark.slow
def test_stages_that_are_done_leave_room_for_the_next(server, image):
    stages = "".join(f"FROM {image}\nRUN echo {n} >/{n}\n" for n in range(2))
    dockerfile = f"{stages}FROM {image}\nRUN echo last; sleep 999\nCOPY --from=0 /0 /\nCOPY --from=1 /1 /"
    before = len(server.keepers())
    build = Build(server.api, "wide", dockerfile=dockerfile)
    build.await_line("last")
    assert len(server.keepers()) == before + 2
    server.api.post(f"{build.path}:cancel")


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("ONBUILD RUN true", "line 2: ONBUILD is not supported"),
        ("RUN --mount=type=ssh true", "line 2: RUN --mount=type=ssh is not supported"),
        ("ADD https://example.com/x /", "line 2: ADD of a URL is not supported"),
        ("apt-get update", "line 2: APT-GET is not an instruction"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_and_line(berth, tmp_path, line, says):
    write(tmp_path, {"Dockerfile": f"FROM base\n{line}\n"})
    assert f"{tmp_path}/Dockerfile: {says}" in berth.fails("template", "build", "-t", "no", tmp_path)
