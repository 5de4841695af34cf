"""`berth admin backup` and `restore`."""

import io
import shutil
import subprocess
import tarfile
import threading
import uuid
from contextlib import contextmanager

import httpx
import pytest
from harness import Client, Sandbox, Server, expect, expect_error, wait_until
from harness.cli import Cli
from harness.keys import KeyFiles
from harness.organizations import Organization

offline = Cli()


@pytest.fixture(scope="module")
def original():
    with Server(pool_size=0, store_collect_interval="0.2s", store_linger="0s") as server:
        yield server


@pytest.fixture(scope="module")
def berth(original):
    return Cli(server_data_dir=original.data_dir)


@pytest.fixture(scope="module")
def archive(berth, tmp_path_factory):
    """One without the key."""
    path = tmp_path_factory.mktemp("backup") / "berth.tar"
    berth("admin", "backup", "--without-key", path)
    yield path
    path.unlink()


@contextmanager
def restored(path):
    """A server that has yet to start, on a directory that was made from the backup."""
    server = Server(pool_size=0)
    try:
        shutil.rmtree(server.data_dir)
        server.said = offline.run("admin", "restore", path, "--data-dir", server.data_dir).stderr.decode()
        yield server
    finally:
        server.close()


@contextmanager
def churn(sandbox):
    """Keeps writers and the collector busy."""
    done = threading.Event()

    def work():
        while not done.is_set():
            sandbox.sh("head -c 1M /dev/urandom > /tmp/churn")
            expect(sandbox.api.delete(f"/v1/snapshots/{sandbox.checkpoint()}"))

    worker = threading.Thread(target=work)
    worker.start()
    try:
        yield
        assert worker.is_alive()
    finally:
        done.set()
        worker.join()


def test_a_backup_restored_in_a_new_directory_wakes_its_sandboxes(original, berth, tmp_path):
    path = tmp_path / "berth.tar"
    with Organization(original) as org, original.create() as asleep:
        running = org.create(env={"WORD": "kept"}, snapshot_interval=None)
        pid = running.sh(
            "echo disk > ~/note; echo memory > /dev/shm/note; sleep 9999 >/dev/null 2>&1 & echo $!"
        )
        expect(org.api.put("/v1/secrets/token", json={"value": "hush"}))
        asleep.write("/tmp/note", "asleep")
        asleep.act("suspend")
        with churn(running):
            result = berth.run("admin", "backup", path)
        assert result.stderr == b"" and path.stat().st_mode & 0o777 == 0o600
        running.sh("echo later > ~/note")

        with restored(path) as copy:
            assert "can be woken: 2" in copy.said
            copy.start()
            assert copy.key != original.key and not copy.keepers()
            assert expect(copy.api.post("/v1/admin/store:check"))["ok"]
            with Client(copy.url, org.api.key) as api, Sandbox(api, running.id) as woken:
                assert woken.get()["state"] == "suspended"
                assert (
                    woken.sh(f"cat ~/note /dev/shm/note; echo $WORD; kill -0 {pid}") == "disk\nmemory\nkept\n"
                )
                assert expect(api.get("/v1/secrets/token"))["name"] == "token"
                assert expect(api.post("/v1/admin/organizations/self/audit:verify"))["ok"]
            second = Sandbox(copy.api, asleep.id)
            second.act("wake")
            assert second.read("/tmp/note") == b"asleep"
        assert running.sh("cat ~/note") == "later\n"
    path.unlink()


@pytest.mark.slow
def test_a_deadline_that_has_passed_deletes_nothing(original, berth, tmp_path):
    def call(server, path, **body):
        headers = {"X-API-KEY": original.key}
        return httpx.post(f"{server.url}/sandboxes{path}", headers=headers, json=body, timeout=120)

    compact = expect(call(original, "", templateID="base", timeout=600), 201)["sandboxID"]
    box = Sandbox(original.api, f"sbx_{uuid.UUID(compact)}")
    box.write("/tmp/note", "kept")
    box.checkpoint()
    assert call(original, f"/{compact}/timeout", timeout=15).is_success
    berth("admin", "backup", tmp_path / "berth.tar")
    wait_until(lambda: original.api.get(box.path).status_code == 404, "its deadline")
    with restored(tmp_path / "berth.tar") as copy:
        copy.start()
        expect(call(copy, f"/{compact}/connect", timeout=600), 201)
        assert Sandbox(copy.api, box.id).read("/tmp/note") == b"kept"
    (tmp_path / "berth.tar").unlink()


@pytest.mark.slow
def test_a_backup_does_not_get_round_a_revoked_key(new_server, tmp_path):
    files = KeyFiles(tmp_path)
    settings = {"keys_lifetime": "1h", "key_providers_files": files.definition}
    server, key = new_server(pool_size=0, **settings), files.new_key()
    org = Organization(server, encryption_key={"provider": "files", "key": key})
    box = org.create()
    box.write("/dev/shm/note", "kept")
    files.revoke(key)
    assert expect(server.api.get(f"{org.path}/encryption-key"))["state"] == "revoked"
    wait_until(lambda: not server.keepers(), "the guest to be put away")
    Cli(server_data_dir=server.data_dir)("admin", "backup", tmp_path / "berth.tar")
    org.remove()

    with restored(tmp_path / "berth.tar") as copy, Client(key=org.api.key) as api:
        for given in ({}, settings):
            api.base_url = copy.start(**given).url
            assert api.post(f"{box.path}:wake").status_code == (412 if given else 503)
            expect(copy.api.post("/v1/admin/store:collect"))
            copy.stop()
        files.restore(key)
        api.base_url = copy.start().url
        with Sandbox(api, box.id) as woken:
            woken.act("wake")
            assert woken.read("/dev/shm/note") == b"kept"
    (tmp_path / "berth.tar").unlink()


def test_a_killed_restore_stops_a_server_and_can_be_run_again(archive, tmp_path):
    new = tmp_path / "new"
    command = ("admin", "restore", "-", "--data-dir", new)
    with offline.start(*command, stdin=subprocess.PIPE) as killed, archive.open("rb") as whole:
        killed.stdin.write(whole.read(archive.stat().st_size // 2))
        killed.kill()
    assert "did not finish" in offline.fails("serve", "--data-dir", new, "--listen", "127.0.0.1:0")
    # As if it had got as far as putting files in place, and the next try fails too.
    (new / "restoring/store").rename(new / "store")
    (new / "wrapping-key").write_text("of another backup")
    assert "cut short" in offline.fails(*command, input=small(archive))
    offline("admin", "restore", archive, "--data-dir", new)
    assert {path.name for path in new.iterdir()} == {"api-key", "catalog.db", "lock", "store"}
    shutil.rmtree(new)


def test_without_the_key_it_needs_the_originals(original, archive):
    with tarfile.open(archive) as members:
        assert {name.partition("/")[0] for name in members.getnames()} == {
            "berth-backup.json",
            "catalog.db",
            "store",
            "SHA256SUMS",
        }
        sums = members.extractfile("SHA256SUMS").read()
    with restored(archive) as copy:
        assert "copy the original's wrapping-key" in copy.said
        packs = b"".join(line for line in sums.splitlines(keepends=True) if b"store/" in line)
        subprocess.run(["sha256sum", "--check", "--quiet"], input=packs, cwd=copy.data_dir, check=True)
        assert "wrapping-key" in offline.fails(
            "serve", "--data-dir", copy.data_dir, "--listen", "127.0.0.1:0"
        )
        shutil.copy(original.data_dir / "wrapping-key", copy.data_dir)
        copy.start()


def test_an_unfinished_backup_says_so_and_holds_nothing_up(original, berth):
    with berth.start("admin", "backup", "-") as abandoned:
        assert abandoned.stdout.read(1)
    expect(original.api.post("/v1/admin/store:collect"))
    with berth.start("admin", "backup", "-") as cut:
        assert cut.stdout.read(1)
        (original.data_dir / "backup.tmp").mkdir()  # as a kill during the copy leaves it
        original.restart()
        assert b"cut short" in cut.communicate()[1] and cut.returncode == 1
    assert not (original.data_dir / "backup.tmp").exists()


def small(archive, *extra):
    """The backup's label and catalog, and then other members."""
    out = io.BytesIO()
    with tarfile.open(archive) as whole, tarfile.open(fileobj=out, mode="w") as part:
        for name in ("berth-backup.json", "catalog.db"):
            part.addfile(whole.getmember(name), whole.extractfile(name))
        for name, content in extra:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            part.addfile(member, io.BytesIO(content))
    return out.getvalue()


def test_a_bad_backup_restores_nothing(archive, tmp_path):
    cases = [
        (b"", "not what `berth admin backup` writes"),
        (b"text" * 1000, "not what `berth admin backup` writes"),
        (small(archive)[:5000], "nothing was restored"),
        (small(archive), "cut short"),
        (small(archive, ("SHA256SUMS", b"0" * 64 + b"  catalog.db\n")), "catalog.db does not match"),
        (small(archive, ("../outside", b"x")), "nothing was restored"),
        (small(archive, ("run/x", b"x")), "does not belong"),
    ]
    for content, says in cases:
        assert says in offline.fails("admin", "restore", "-", "--data-dir", tmp_path / "new", input=content)
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_refusals(original, berth, archive, tmp_path):
    assert "is not empty" in offline.fails("admin", "restore", archive, "--data-dir", original.data_dir)
    assert "cannot open" in offline.fails("admin", "restore", tmp_path / "none", "--data-dir", tmp_path)
    assert "not a plain file" in berth.fails("admin", "backup", tmp_path)
    assert "cannot create" in berth.fails("admin", "backup", tmp_path / "none/berth.tar")

    (tmp_path / "old").write_text("an earlier backup")
    with Organization(original) as org:
        assert "operator" in Cli(url=original.url, token=org.api.key).fails(
            "admin", "backup", tmp_path / "old"
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier backup"]

    shared = Server(pool_size=0)
    shared.settings["store_url"] = (shared.data_dir / "store").rename(shared.directory / "objects").as_uri()
    with shared:
        expect_error(shared.api.post("/v1/admin/backup"), 412, "failed_precondition", says="[store] url")
