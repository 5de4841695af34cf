"""`berth admin backup` and `restore`."""

import io
import shutil
import subprocess
import tarfile
import threading
from contextlib import contextmanager

import pytest
from harness import Client, Sandbox, Server, expect, expect_error
from harness.cli import Cli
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
    shared.settings["store_url"] = f"file://{shared.data_dir}/store"
    with shared:
        expect_error(shared.api.post("/v1/admin/backup"), 412, "failed_precondition", says="[store] url")
