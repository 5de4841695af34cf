"""Commands, terminals, files and watches through E2B's Python SDK."""

import asyncio
import io
import json
import random
import struct
import time

import e2b
import httpx
import pytest
from harness import wait_until


@pytest.fixture(scope="module")
def box(e2b_server):
    with e2b.Sandbox.create(timeout=3600, envs={"OF_SANDBOX": "1"}) as shared:
        yield shared


def test_a_command_has_its_user_directory_variables_and_exit(box):
    script = "echo $USER $PWD $OF_SANDBOX $OWN $E2B_SANDBOX_ID"
    assert box.commands.run(script, envs={"OWN": "2"}).stdout == f"user /home/user 1 2 {box.sandbox_id}\n"
    assert box.commands.run("id -u; pwd", user="root", cwd="/etc").stdout == "0\n/etc\n"
    with pytest.raises(e2b.CommandExitException) as failed:
        box.commands.run("echo oops >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stderr, failed.value.error) == (3, "oops\n", "exit status 3")
    with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
        box.commands.run("true", user="nobody-here")
    with pytest.raises(e2b.InvalidArgumentException, match="/missing"):
        box.commands.run("true", cwd="/missing")


def test_a_command_ends_with_its_output_or_at_its_deadline(box):
    assert box.commands.run("(sleep 0.5; echo late) & echo early").stdout == "early\nlate\n"
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 1234 & true", timeout=1)
    wait_until(
        lambda: box.commands.run("pgrep -c -x sleep || true").stdout == "0\n", "the child to be killed"
    )


def test_a_background_command_is_listed_fed_rejoined_and_killed(box):
    cat = box.commands.run("echo unheard; cat", background=True, stdin=True, envs={"A": "b"})
    assert next(iter(cat))[0] == "unheard\n"
    cat.disconnect()
    (listed,) = (each for each in box.commands.list() if each.pid == cat.pid)
    assert (listed.args[-1], listed.envs) == ("echo unheard; cat", {"A": "b"})
    again = box.commands.connect(cat.pid)
    box.commands.send_stdin(cat.pid, "heard")
    box.commands.close_stdin(cat.pid)
    assert again.wait().stdout == "heard"

    sleeper = box.commands.run("sleep 600", background=True)
    assert sleeper.kill()
    with pytest.raises(e2b.CommandExitException) as killed:
        sleeper.wait()
    assert (killed.value.exit_code, killed.value.error) == (-1, "signal: killed")
    assert not box.commands.kill(sleeper.pid)


def test_a_terminal_is_typed_into_and_resized(box):
    terminal = box.pty.create(e2b.PtySize(rows=24, cols=80))
    box.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=101))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    shown = []
    terminal.wait(on_pty=shown.append)
    assert b"31 101" in b"".join(shown)


def test_files_go_in_by_every_way_and_come_out_whole(box):
    data = random.Random(1).randbytes(300_000)
    box.files.write("in/bytes", data)
    box.files.write("in/stream", io.BytesIO(data), gzip=True)
    odd = 'in/a "b" \\ é'
    box.files.write_files([{"path": odd, "data": data}, {"path": "in/empty", "data": ""}])
    for path in ("in/bytes", "in/stream", odd):
        assert box.files.read(path, format="bytes") == data, path
    assert box.files.read("in/empty") == ""
    with pytest.raises(e2b.NotFoundException):
        box.files.read("in/missing")


def test_files_are_described_moved_and_removed(box):
    box.files.write("tree/a/file", "text", metadata={"Kind": "note"})
    box.commands.run("ln -s a/file tree/link")
    assert not box.files.make_dir("tree/a")
    directory, file, link = box.files.list("tree", depth=2)
    assert (directory.type, directory.permissions) == (e2b.FileType.DIR, "drwxr-xr-x")
    assert (file.size, file.mode, file.owner, file.metadata) == (4, 0o644, "user", {"kind": "note"})
    assert link.symlink_target == file.path == "/home/user/tree/a/file"
    assert box.files.rename("tree/a/file", "tree/b/c/file").metadata == {"kind": "note"}
    box.files.write("tree/b/c/file", "again")
    assert not box.files.get_info("tree/b/c/file").metadata
    box.files.remove("tree")
    box.files.remove("tree")
    assert not box.files.exists("tree")


def test_a_polled_watch_covers_a_directory_made_an_instant_before(box):
    box.files.make_dir("polled")
    watch = box.files.watch_dir("polled", recursive=True)
    box.files.write("polled/one", "1")
    assert [event.type.value for event in watch.get_new_events()] == ["create", "chmod", "write"]
    box.commands.run("mkdir -p polled/a/b && echo 2 >polled/a/b/two")
    assert ("a/b/two", "write") in [(event.name, event.type.value) for event in watch.get_new_events()]
    box.files.rename("polled/a", "polled/moved")
    watch.get_new_events()
    box.files.remove("polled/moved/b/two")
    assert [(event.name, event.type.value) for event in watch.get_new_events()] == [("moved/b/two", "remove")]
    watch.stop()
    with pytest.raises(e2b.NotFoundException):
        box.files.watch_dir("nowhere")


def test_the_async_client_streams_a_watch(box):
    async def watch():
        twin = await e2b.AsyncSandbox.connect(box.sandbox_id)
        await twin.files.make_dir("streamed")
        events = asyncio.Queue()
        handle = await twin.files.watch_dir("streamed", events.put, include_entry=True)
        await twin.commands.run("touch streamed/new")
        first = await asyncio.wait_for(events.get(), 60)
        await handle.stop()
        return first

    event = asyncio.run(watch())
    assert (event.name, event.entry.path) == ("new", "/home/user/streamed/new")


def test_a_signed_url_needs_no_header_and_is_good_for_one_thing(box):
    upload = box.upload_url("signed file", use_signature_expiration=600)
    assert httpx.post(upload, files={"file": b"content"}).status_code == 200
    download = httpx.get(box.download_url("signed file"))
    assert (download.text, download.headers["Content-Security-Policy"]) == ("content", "sandbox")
    assert httpx.get(upload).status_code == 401
    assert httpx.get(box.download_url("signed file").replace("signed", "other")).status_code == 401
    expired = httpx.get(box.download_url("signed file", use_signature_expiration=-60))
    assert expired.json() == {"code": 401, "message": "signature is already expired"}


def envelope(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def test_envd_needs_the_token_and_takes_streamed_input(box, e2b_server):
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49983"}
    with httpx.Client(base_url=e2b_server.url, headers=headers, timeout=60) as envd:
        assert envd.get("/health").status_code == 204
        assert envd.post("/process.Process/List", json={}).json()["code"] == "unauthenticated"
        assert envd.get("/files?path=/etc/passwd", headers={"X-Access-Token": "0" * 64}).status_code == 401

        envd.headers.update(
            {"X-Access-Token": box._envd_access_token, "Content-Type": "application/connect+json"}
        )
        head = box.commands.run("head -c 3", background=True, stdin=True)
        messages = [
            {"start": {"process": {"pid": head.pid}}},
            {"keepalive": {}},
            {"data": {"input": {"stdin": "eWVz"}}},
        ]
        answer = envd.post("/process.Process/StreamInput", content=map(envelope, messages))
        assert (answer.content, head.wait().stdout) == (b"\0\0\0\0\2{}\2\0\0\0\2{}", "yes")
        for body in (b"\0\xff\xff\xff\xff", b"\0\0\0\0\x09{", b"\1\0\0\0\2{}", envelope([])):
            assert b"invalid_argument" in envd.post("/process.Process/Start", content=body).content


@pytest.mark.slow
def test_streamed_input_may_be_silent_for_longer_than_other_bodies(new_server):
    server = new_server(pool_size=0, server_client_timeout="1s")
    with httpx.Client(base_url=server.url, headers={"X-API-KEY": server.key}, timeout=120) as client:
        made = client.post("/v2/sandboxes", json={"templateID": "base"}).json()
        headers = {"X-Access-Token": made["envdAccessToken"], "Content-Type": "application/connect+json"}

        def messages():
            yield envelope({"keepalive": {}})
            time.sleep(2)
            yield envelope({"keepalive": {}})

        answer = client.post("/process.Process/StreamInput", headers=headers, content=messages())
    assert answer.content == b"\0\0\0\0\2{}\2\0\0\0\2{}"
