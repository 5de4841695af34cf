"""Templates and builds, through the API. The images are small, so that most of the time goes to booting."""

import gzip
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Server, expect, expect_error, images, machines, wait_until
from harness.builds import Build, upload
from harness.images import Image, busybox, layer
from harness.organizations import neighbour_of

MARK = "a-line-that-only-the-tenant-may-read"
IMAGE = Image(
    busybox(),
    layer(images.file("www/index.html", MARK)),
    Env=["PATH=/bin", "A=image", "B=image", "C=image"],
    User="app",
    WorkingDir="/www",
    Entrypoint=[""],
    Cmd=["httpd", "-f", "-p", "8080"],
)
FETCH = "wget -qO- http://127.0.0.1:8080/"
SMALL = {"memory_mib": 256}


def run(command, **fields):
    return {"type": "run", "command": command} | fields


def from_image(api):
    return {"upload": upload(api, IMAGE.archive())}


def build_web(api, name="web", **fields):
    """The image's own CMD serves a page."""
    return Build(api, name, from_image(api), ready_command=FETCH, resources=SMALL, **fields)


def tags_of(api, name):
    return {tag["tag"]: tag["digest"] for tag in expect(api.get(f"/v1/templates/{name}"))["tags"]}


@pytest.fixture(scope="module")
def server():
    with Server(pool_size=0) as own:
        yield own


@pytest.fixture(scope="module")
def api(server):
    return server.api


@pytest.fixture(scope="module")
def web(api):
    return build_web(api).ready()


@pytest.fixture(scope="module")
def served(server, web):
    with server.create(template="web", env={"B": "create", "C": "create"}) as sandbox:
        yield sandbox


def defaults_of(sandbox):
    return sandbox.sh("echo $A $B $C $PATH $(pwd) $(id -un)", env={"C": "command"})


DEFAULTS = "image create command /bin /www app\n"


def test_a_sandbox_begins_with_its_server_listening(served, web):
    assert served.sh(FETCH) == MARK
    shown = served.get()
    assert (shown["template"], shown["template_digest"]) == ("web", web.digest)
    assert shown["resources"] == {"vcpu": 1, "memory_mib": 256, "disk_mib": 16384}


def test_the_images_defaults_are_overridden_by_the_create_and_then_the_command(served):
    assert defaults_of(served) == DEFAULTS
    assert served.sh("pwd; id -u", user="root", cwd="/tmp") == "/tmp\n0\n"


def test_the_defaults_outlast_a_suspend_a_fork_and_a_snapshot(served, fork, new_sandbox):
    served.act("suspend")
    served.act("wake")
    (child,) = fork(served)
    for sandbox in (served, child, new_sandbox(snapshot=served.checkpoint())):
        assert defaults_of(sandbox) == DEFAULTS


@pytest.mark.slow
def test_the_defaults_outlast_a_boot_from_the_disk(served, new_sandbox):
    assert defaults_of(new_sandbox(snapshot=served.checkpoint(), memory=False)) == DEFAULTS


def test_a_rebuild_with_nothing_changed_starts_no_machine(server, api, web):
    run_dir = server.data_dir / "run"
    before = run_dir.stat().st_mtime_ns
    again = build_web(api).ready()
    assert again.digest == web.digest
    assert again.cached_steps == [1, 3]
    assert run_dir.stat().st_mtime_ns == before, "a keeper made its socket"


def test_the_image_and_the_log_are_not_plain_text_on_the_disk(server, web):
    assert any("8080" in entry["text"] for entry in web.log)
    for path in server.data_dir.rglob("*"):
        if path.is_file():
            contents = path.read_bytes()
            assert MARK.encode() not in contents, path
            assert FETCH.encode() not in contents, path


def test_a_log_is_read_in_pages_and_resumed(api, web):
    page = expect(api.get(f"{web.path}/logs", params={"offset": 1, "limit": 2}))
    assert page == {"entries": web.log[1:3], "next_offset": 3}
    assert expect(api.get(f"{web.path}/logs", params={"offset": 999}))["entries"] == []
    assert list(web.follow(**{"Last-Event-ID": "2"})) == web.log[2:]


def test_tags_and_digests_name_a_build(api, web, new_sandbox):
    expect(api.put("/v1/templates/web/tags/v1", json={"source": f"web@{web.digest}"}))
    assert tags_of(api, "web") == {"latest": web.digest, "v1": web.digest}
    identifier = expect(api.get("/v1/templates/web"))["id"]
    for reference in ("web:v1", "web:default", f"web@{web.digest}", identifier):
        assert new_sandbox(template=reference).get()["template_digest"] == web.digest
    expect(api.delete("/v1/templates/web/tags/v1"))
    for reference in ("web:v1", "web@sha256:" + "0" * 64):
        expect_error(
            api.post("/v1/sandboxes", json={"template": reference}), 404, "not_found", field="template"
        )
    expect_error(api.put("/v1/templates/web/tags/v2", json={"source": "base"}), 400, "invalid_request")


def test_the_list_ends_with_base_which_cannot_be_changed(api, web):
    names = [template["name"] for template in api.list_all("/v1/templates", limit=1)]
    assert "web" in names
    assert names.index("base") == len(names) - 1
    expect_error(api.delete("/v1/templates/base"), 403, "forbidden")
    expect_error(api.post("/v1/templates/seed/builds", json={"from": {"template": "web"}}), 403, "forbidden")


def test_another_organization_sees_none_of_it(server, api, web):
    with neighbour_of(server) as other:
        assert [template["name"] for template in other.list_all("/v1/templates")] == [
            "code-interpreter-v1",
            "base",
        ]
        for path in (
            "/v1/templates/web",
            web.path,
            f"{web.path}/logs",
            f"/v1/uploads/{from_image(api)['upload']}",
        ):
            expect_error(other.get(path), 404, "not_found")
        expect_error(other.post("/v1/sandboxes", json={"template": f"web@{web.digest}"}), 404, "not_found")
        assert "no template" in Build(other, "mine", {"template": "web"}).failure()["message"]


@pytest.mark.parametrize(
    ("name", "fields", "status", "says"),
    [
        ("Upper", {"from": {"template": "base"}}, 400, "cannot name a template"),
        ("x", {}, 400, "give a dockerfile"),
        ("x", {"from": {"template": "base", "image": "a"}}, 400, "one of image"),
        ("x", {"from": {"template": "base"}, "tags": [":x"]}, 400, "cannot be a tag"),
        ("x", {"from": {"template": "base"}, "steps": [run([])]}, 400, "steps[0]: command must not be empty"),
        ("x", {"from": {"template": "base"}, "steps": [{"type": "copy"}]}, 422, "steps[0]"),
        ("x", {"from": {"template": "base"}, "steps": [run("true")] * 1000}, 413, "at most 1000 steps"),
        ("x", {"from": {"template": "base"}, "resources": {"vcpu": 99}}, 400, "vcpu"),
        ("x", {"from": {"upload": "0" * 64}}, 404, "there is no upload"),
        ("x", {"from": {"upload": "../x"}}, 400, "64 hex digits"),
        ("x", {"dockerfile": "FROM base\nCOPY a b"}, 400, "line 2 copies files"),
        ("x", {"dockerfile": "FROM base\n\nFOO"}, 400, "line 3: FOO"),
        ("x", {"dockerfile": "FROM base", "target": "no"}, 400, "no stage named no"),
        ("x", {"dockerfile": "FROM base", "logins": [{}]}, 422, "logins"),
    ],
)
def test_a_bad_request_makes_no_template(api, name, fields, status, says):
    code = "not_found" if status == 404 else "invalid_request"
    expect_error(api.post(f"/v1/templates/{name}/builds", json=fields), status, code, says=says)
    assert api.get(f"/v1/templates/{name}").status_code == 404


def test_an_image_cannot_name_a_file_of_the_host(api, tmp_path):
    (tmp_path / "image.tar").write_bytes(IMAGE.archive())
    failure = Build(api, "local", {"image": str(tmp_path / "image.tar")}).failure()
    assert (failure["step"], failure["line"]) == (1, None)


def test_a_failure_names_the_step_its_output_and_the_refused_host(api, web, network):
    origin = network.origin("index.build.test", tls=False)
    dockerfile = (
        f"FROM web\n\nRUN printf '\\033[31mred\\033[0m\\n1%%\\r99%%\\r\\n'; wget -q {origin.url} || exit 3"
    )
    failure = Build(api, "web", dockerfile=dockerfile).failure()
    assert (failure["step"], failure["line"]) == (2, 3)
    assert "status 3" in failure["message"]
    assert "add --allow index.build.test" in failure["message"]
    assert {"red", "99%"} < set(failure["output"].splitlines())
    assert origin.requests == []
    assert tags_of(api, "web")["latest"] == web.digest


def test_a_build_streams_its_log_and_can_be_cancelled(server, api, web):
    before = server.keepers().keys()
    build = Build(api, "endless", {"template": "web"}, steps=[run("echo begun; sleep 9999")])
    build.await_line("begun")
    assert build.get()["state"] == "building"
    assert expect(api.post(f"{build.path}:cancel"))["state"] == "canceled"
    assert server.keepers().keys() <= before
    assert tags_of(api, "endless") == {}


def test_a_snapshot_becomes_a_template_that_outlives_it(server, api, web, new_sandbox):
    source = new_sandbox(template="web", env={"B": "create"})
    source.sh("echo kept >/dev/shm/memory; echo kept >/tmp/disk")
    snapshot = source.checkpoint()
    Build(api, "saved", {"snapshot": snapshot}).ready()
    source.delete()
    expect(api.delete(f"/v1/snapshots/{snapshot}"))
    copy = new_sandbox(template="saved")
    assert copy.sh(f"cat /dev/shm/memory /tmp/disk; {FETCH}") == f"kept\nkept\n{MARK}"
    assert defaults_of(copy) == DEFAULTS
    assert copy.get()["template"] == "saved"


@pytest.mark.slow
def test_credentials_reach_the_index_but_not_the_template(api, network, new_sandbox):
    origin = network.origin("private.build.test", handler=lambda request: "the package")
    expect(api.put("/v1/secrets/index", json={"value": "token-of-the-index"}))
    policy = {
        "egress": {"allow": [{"domain": "private.build.test"}]},
        "credentials": [
            {"host": "private.build.test", "headers": {"Authorization": "Bearer ${secret.index}"}}
        ],
    }
    fetch = f"curl -fsS {origin.url}/package"
    Build(api, "private", {"template": "base"}, steps=[run(f"{fetch} >got")], network_policy=policy).ready()
    (request,) = origin.requests
    assert request.headers["authorization"] == "Bearer token-of-the-index"
    sandbox = new_sandbox(template="private")
    assert sandbox.sh("cat ~/got; id -un") == "the packageuser\n"
    assert sandbox.exec("sh", "-c", fetch)["exit_code"] != 0
    assert len(origin.requests) == 1


@pytest.mark.slow
def test_steps_make_users_and_rerun_from_one_that_is_forced(api, new_sandbox):
    files = upload(api, gzip.compress(layer(images.file("src/$a", "a"), images.symlink("src/l", "/nowhere"))))
    steps = [
        {"type": "user", "user": "dev", "create": True},
        {"type": "workdir", "path": "/srv/my 'app'"},
        {"type": "env", "env": {"PATH": "/opt:$PATH", "Q": '"$(id)" \\'}},
        {"type": "copy", "upload": files, "source": "src", "destination": "in", "mode": "600"},
        run("cat /proc/sys/kernel/random/uuid >first"),
        run(["touch", "/by-root"], user="root"),
    ]
    assert Build(api, "steps", {"template": "base"}, steps=steps).ready().cached_steps == []
    sandbox = new_sandbox(template="steps")
    assert sandbox.sh(
        "pwd; stat -c '%n %U %a' . in/?a; readlink in/l; printenv Q; echo ${PATH%%/bin*}"
    ).splitlines() == [
        "/srv/my 'app'",
        ". dev 755",
        "in/$a dev 600",
        "/nowhere",
        '"$(id)" \\',
        "/opt:/usr/local/sbin:/usr/local",
    ]
    steps[2]["force"] = True
    assert Build(api, "steps", {"template": "base"}, steps=steps).ready().cached_steps == [2, 3]
    assert new_sandbox(template="steps").sh("cat first") != sandbox.sh("cat first")


@pytest.mark.slow
def test_another_size_reruns_the_start_command_once(server, api, web, new_sandbox):
    start = "echo $(nproc) $(cat /proc/sys/kernel/random/uuid) >>/tmp/starts; httpd -p 8080"
    Build(api, "sized", {"template": "web"}, start_command=start, ready_command=FETCH).ready()

    def starts(vcpu):
        with server.create(template="sized", resources={"vcpu": vcpu}) as sandbox:
            assert sandbox.sh(FETCH) == MARK
            (line,) = sandbox.sh("cat /tmp/starts").splitlines()
            assert line.startswith(f"{vcpu} ")
            return line

    first = (starts(1), starts(2))
    server.restart()
    assert (starts(1), starts(2)) == first


@pytest.mark.slow
def test_a_boot_at_another_size_ends_with_the_last_create_that_wants_it(server, api, web):
    Build(
        api,
        "picky",
        {"template": "web"},
        start_command="true",
        ready_command="[ $(nproc) = 1 ]",
        ready_timeout="30m",
    ).ready()
    before = server.keepers().keys()
    with ThreadPoolExecutor() as threads:
        threads.submit(api.post, "/v1/sandboxes", json={"template": "picky", "resources": {"vcpu": 2}})
        wait_until(lambda: server.keepers().keys() - before, "the boot")
        (waiting,) = (each for each in api.list_all("/v1/sandboxes") if each["template"] == "picky")
        api.succeed(api.delete(f"/v1/sandboxes/{waiting['id']}"))
    wait_until(lambda: server.keepers().keys() <= before, "the boot to be given up")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "says"),
    [
        (
            {"start_command": "echo why; exit 4", "ready_command": "false"},
            "start command failed: it exited with status 4",
        ),
        ({"ready_command": "echo why; false", "ready_timeout": "5s"}, "did not succeed within 5s"),
    ],
)
def test_a_template_that_does_not_become_ready_fails(api, web, fields, says):
    failure = Build(api, "unready", {"template": "web"}, **fields).failure()
    assert says in failure["message"]
    assert failure["output"] == "why\n"


@pytest.mark.slow
def test_a_log_is_bounded_and_keeps_its_end(api, web):
    build = Build(
        api,
        "loud",
        {"template": "web"},
        steps=[run("yes $(printf %03000d 0) | head -n 3000; echo last; false")],
    )
    assert build.failure()["output"].endswith("0\nlast\n")
    texts = [entry["text"] for entry in build.log]
    assert sum(map(len, texts)) < 5 << 20
    assert texts[-2] == "last"
    assert any("lines are left out" in text for text in texts)


@pytest.mark.slow
def test_deleting_a_template_spares_its_sandboxes_and_then_frees_the_store(new_server):
    server = new_server(pool_size=0)
    api = server.api

    def collect():
        expect(api.delete("/v1/build-cache"))
        return expect(api.post("/v1/admin/store:collect"))["stored_bytes"]

    empty = collect()
    build_web(api, steps=[run("head -c 9000000 /dev/urandom >/tmp/big; md5sum /tmp/big >/tmp/sum")]).ready()
    assert collect() > empty + 9_000_000
    with server.create(template="web") as sandbox:
        snapshot = sandbox.checkpoint()
        sandbox.act("suspend")
        expect(api.delete("/v1/templates/web"))
        expect_error(api.post("/v1/sandboxes", json={"template": "web"}), 404, "not_found")
        collect()
        sandbox.act("wake")
        sandbox.sh(f"md5sum -c /tmp/sum && {FETCH}")
    collect()
    with server.create(snapshot=snapshot) as restored:
        restored.sh("md5sum -c /tmp/sum")
    assert expect(api.post("/v1/admin/store:check"))["problems"] == []
    expect(api.delete(f"/v1/snapshots/{snapshot}"))
    assert collect() < empty + 100_000


@pytest.mark.slow
def test_builds_take_turns_and_a_killed_server_leaves_nothing(new_server):
    server = new_server(pool_size=0, builds_concurrency=1)
    steps = [run("echo one >/tmp/one"), run("echo begun; sleep 9999")]
    running = build_web(server.api, steps=steps)
    running.await_line("begun")
    queued = build_web(server.api, "other")
    expect(server.api.delete("/v1/build-cache"))
    expect(server.api.post("/v1/admin/store:collect"))
    assert queued.get()["state"] == "waiting"
    keepers = server.keepers().values()
    assert len(keepers) == 1

    server.kill()
    machines.wait_gone(*keepers)
    server.start()
    for build in (running, queued):
        assert "the server stopped" in build.failure()["message"]
    assert list((server.data_dir / "run").glob("*.sock")) == []
    assert expect(server.api.post("/v1/admin/store:collect"))["chunks_removed"] > 0


def test_builds_are_admitted_like_sandboxes_and_the_cache_is_bounded(new_server):
    api = new_server(pool_size=0, builds_cache_mib=3, capacity_memory_mib=2048).api
    build = Build(api, "huge", {"template": "base"}, resources={"memory_mib": 4096})
    assert "4096 MiB" in build.failure()["message"]
    names = [upload(api, os.urandom(1000)) for _ in range(4)]
    assert [api.get(f"/v1/uploads/{name}").status_code for name in names] == [404, 200, 200, 200]
    response = api.put(f"/v1/uploads/{'0' * 64}", content=bytes((3 << 20) + 1))
    expect_error(response, 413, "invalid_request", says="cache_mib")


@pytest.mark.slow
def test_a_rebuild_replaces_the_pool_without_failing_a_create(new_server):
    server = new_server(pool_size=1, pool_max_size=1, server_log_level="debug")
    api = server.api

    def rebuild(version):
        return build_web(api, steps=[{"type": "env", "env": {"VERSION": version}}]).ready()

    def create():
        with server.create(template="web") as sandbox:
            return sandbox.sh("echo -n $VERSION"), machines.origin(server, sandbox)

    def await_pool(since):
        wait_until(
            lambda: re.search(r"pool of web .*: 1 of 1", server.log()[since:]), "the pool", timeout=300
        )

    def create_until(done):
        seen = []
        while not done.is_set():
            seen.append(create()[0])
        return seen

    rebuild("1")
    assert expect(api.patch("/v1/templates/web", json={"pool_size": 1}))["pool_size"] == 1
    await_pool(0)
    assert create() == ("1", "the pool")

    done = threading.Event()
    with ThreadPoolExecutor() as threads:
        creating = threads.submit(create_until, done)
        try:
            rebuild("2")
        finally:
            done.set()
        assert set(creating.result()) - {"2"} == {"1"}
    wait_until(lambda: create() == ("2", "the pool"), "a create from the new pool", timeout=300)
    wait_until(lambda: len(server.keepers()) == 2, "one pooled machine of it, and one of base")

    server.stop()
    since = len(server.log())
    server.start()
    await_pool(since)
    expect(api.patch("/v1/templates/web", json={"pool_size": 0}))
    wait_until(lambda: len(server.keepers()) == 1, "its pool to empty")
    expect_error(
        api.patch("/v1/templates/web", json={"pool_size": 2}), 400, "invalid_request", says="max_size"
    )
