"""`berth cp`, against a real sandbox, and against a mock server for what a real one would never send."""

import io
import os
import random
import stat
import subprocess
import tarfile
import uuid

import pytest
from harness.mock import mock_server

MOCK_ID = f"sbx_{uuid.uuid4()}"


def member(name, kind=tarfile.REGTYPE, link="", mode=0o644):
    info = tarfile.TarInfo(str(name))
    info.type, info.linkname, info.mode = kind, str(link), mode
    info.size = 3 if kind == tarfile.REGTYPE else 0
    return info


def archive(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for info in members:
            tar.addfile(info, io.BytesIO(b"new"))
    return buffer.getvalue()


def snapshot(root):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_dir() or (path.read_bytes(), path.stat().st_mode, int(path.stat().st_mtime))

    return {path.relative_to(root): describe(path) for path in root.rglob("*")}


@pytest.fixture
def there(sandbox):
    """A new directory of the sandbox."""
    return sandbox.sh("mktemp -d").strip()


def test_a_tree_survives_the_round_trip(berth, sandbox, there, tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep" / ("d" * 150) / "empty").mkdir(parents=True)
    (tree / "deep/large").write_bytes(random.Random(1).randbytes(1 << 20))
    (tree / "é & ?#%+\n").touch()
    (tree / os.fsdecode(b"\xff")).touch()
    (tree / "script").write_text("#!/bin/sh\n")
    (tree / "script").chmod(0o700)
    (tree / "link").symlink_to("deep/large")
    (tree / "dangling").symlink_to("/no/such/file")
    before = snapshot(tree)
    os.mkfifo(tree / "pipe")

    assert b"left out" in berth.run("cp", tree, f"{sandbox.id}:{there}").stderr
    assert sandbox.sh(f"stat -c %U {there}/tree/script") == "user\n"
    berth("cp", f"{sandbox.id}:{there}/tree", tmp_path / "back")
    assert snapshot(tmp_path / "back") == before


LAYOUT = (
    "mkdir -p src/sub dir; echo s > src/sub/f; echo f > file; echo o > old; ln -s src link; ln -s file alias"
)


@pytest.mark.parametrize("inward", [True, False], ids=["in", "out"])
@pytest.mark.parametrize(
    ("source", "destination", "made"),
    [
        ("file", "new", "new"),
        ("file", "old", "old"),
        ("file", "dir", "dir/file"),
        ("alias", "dir/", "dir/alias"),
        ("src", "new", "new/sub/f"),
        ("src", "new/", "new/sub/f"),
        ("src/", "dir", "dir/src/sub/f"),
        ("src/.", "dir", "dir/sub/f"),
        ("link", "dir", "dir/link/sub/f"),
        ("file", "new/", None),
        ("src", "old", None),
        ("missing", "dir", None),
    ],
)
def test_where_a_copy_lands(berth, sandbox, tmp_path, inward, source, destination, made):
    there = f"/tmp/{uuid.uuid4()}"
    sandbox.sh(f"mkdir {there}; cd {there}; {LAYOUT}")
    subprocess.run(LAYOUT, shell=True, cwd=tmp_path, check=True)
    guest = f"{sandbox.id}:{there}/"
    args = (source, guest + destination) if inward else (guest + source, destination)
    if made is None:
        berth.fails("cp", *args, cwd=tmp_path)
        return
    berth("cp", *args, cwd=tmp_path)
    found = sandbox.exec("cat", f"{there}/{made}")["stdout"] if inward else (tmp_path / made).read_text()
    assert found == ("s\n" if made.endswith("sub/f") else "f\n")


def test_tar_streams(berth, sandbox, there):
    berth("cp", "-u", "root", "-", f"{sandbox.id}:{there}/in", input=archive(member("a")))
    assert sandbox.sh(f"stat -c %U {there}/in/a") == "root\n"
    for source, names in (("in", ["in", "in/a"]), ("in/.", [".", "a"]), ("in/a", ["a"])):
        stream = berth.run("cp", f"{sandbox.id}:{there}/{source}", "-").stdout
        with tarfile.open(fileobj=io.BytesIO(stream)) as tar:
            assert tar.getnames() == names
            assert tar.extractfile(names[-1]).read() == b"new"
    assert berth("cp", f"{sandbox.id}:{there}/in/a", "/dev/stdout") == "new"
    assert "tar archive" in berth.fails("cp", "-", f"{sandbox.id}:{there}", input=b"not one\n" * (1 << 20))


@pytest.fixture
def receive(tmp_path):
    """Copies what a mock sends into `inside`, and checks that its neighbour `outside` stays as it was."""
    (tmp_path / "inside").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("old")
    before = snapshot(tmp_path / "outside")

    def copy(body, *, status, file_type="directory", missing=0):
        entry = {"path": "/elsewhere/name", "name": "../name", "file_type": file_type, "mode": 0o6755}
        answers = {"POST": {"entry": entry}, "GET": (body, len(body) + missing)}
        source = "name/." if file_type == "directory" else "name"
        with mock_server(lambda method, _: answers[method]) as berth:
            result = berth.run("cp", f"{MOCK_ID}:{source}", tmp_path / "inside", status=status)
        assert snapshot(tmp_path / "outside") == before
        assert (tmp_path / "outside/file").stat().st_nlink == 1
        assert sorted(os.listdir(tmp_path)) == ["inside", "outside"]
        return result.stderr.decode()

    return copy


def test_nothing_lands_outside_the_destination(receive, tmp_path):
    outside = tmp_path / "outside"
    way_out = member("way", tarfile.SYMTYPE, outside)
    for members, message in (
        ([member("../outside/file")], '".."'),
        ([member(outside / "file")], "absolute"),
        ([way_out, member("way/file")], "symbolic link"),
        ([member("way/file")], "symbolic link"),
        ([member("way", tarfile.DIRTYPE), member("way/file")], "symbolic link"),
        ([member("hard", tarfile.LNKTYPE, "../outside/file")], '".."'),
        ([member("hard", tarfile.LNKTYPE, outside / "file")], "absolute"),
        ([member("hard", tarfile.LNKTYPE, "way/file")], "symbolic link"),
        ([member(".", tarfile.SYMTYPE, outside), member("file")], "cannot replace"),
        ([member("device\x1b", tarfile.CHRTYPE)], "x1b"),
    ):
        line = receive(archive(*members), status=1)
        assert message in line
        assert "\x1b" not in line
    assert os.listdir(tmp_path / "inside") == ["way"]


def test_a_link_is_replaced_and_not_written_through(receive, tmp_path):
    links = [member(name, tarfile.SYMTYPE, "../outside/file") for name in ("a", "name")]
    receive(archive(*links, member("b", tarfile.LNKTYPE, "a"), member("a"), member("b")), status=0)
    receive(b"new", file_type="file", status=0)
    assert {path.name: path.read_text() for path in (tmp_path / "inside").iterdir()} == dict.fromkeys(
        ("a", "b", "name"), "new"
    )


def test_special_bits_are_dropped(receive, tmp_path):
    receive(archive(member("dir", tarfile.DIRTYPE, mode=0o1000), member("dir/file", mode=0o6755)), status=0)
    receive(b"new", file_type="file", status=0)
    for path in ("dir", "dir/file", "name"):
        mode = stat.S_IMODE((tmp_path / "inside" / path).stat().st_mode)
        assert mode & 0o7700 == 0o700


def test_a_download_that_is_cut_short_leaves_the_old_file(receive, tmp_path):
    (tmp_path / "inside/name").write_text("old")
    assert "cut short" in receive(b"new", file_type="file", missing=1, status=1)
    assert [path.read_text() for path in (tmp_path / "inside").iterdir()] == ["old"]
