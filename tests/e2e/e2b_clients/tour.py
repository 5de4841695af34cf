"""A walk through E2B's Python SDK that keeps to what its old releases also have. With an argument, it also
visits a port by that scheme."""

import asyncio
import importlib.metadata
import sys
import uuid

import e2b
import httpcore
import httpx
import pytest

# The words depend on the release, and on how a proxy passes on the end of a stream.
CUT_SHORT = "was killed|without an end event|^$|peer closed"
PAGE = "mkdir site; echo page >site/index.html; cd site; python3 -u -m http.server 8000"


def commands(box):
    assert box.commands.run("echo $USER $OF_SANDBOX").stdout == "user 1\n"
    with pytest.raises(e2b.CommandExitException, match="oops"):
        box.commands.run("echo oops >&2; exit 3")
    # An old release's own timer races with the server's answer.
    with pytest.raises((e2b.TimeoutException, httpcore.ReadTimeout)):
        box.commands.run("sleep 600", timeout=1)
    head = box.commands.run("head -c 2", background=True, stdin=True)
    box.commands.send_stdin(head.pid, "in")
    assert head.wait().stdout == "in"
    terminal, shown = box.pty.create(e2b.PtySize(rows=31, cols=101)), []
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"31 101" in b"".join(shown)


def files(box):
    data = bytes(range(256)) * 8192
    box.files.make_dir("repo")
    watch = box.files.watch_dir("repo")
    box.files.write("repo/data", data)
    assert watch.get_new_events()[0].name == "data"
    watch.stop()
    assert box.files.read("repo/data", format="bytes") == data
    assert httpx.get(box.download_url("repo/data"), timeout=60).content == data
    box.git.init("repo")
    assert box.git.status("repo").untracked_count == 1


def port(box, scheme):
    next(iter(box.commands.run(PAGE, background=True, timeout=0)))
    assert httpx.get(f"{scheme}://{box.get_host(8000)}", timeout=60).text == "page\n"


async def pause_and_kill(sandbox_id):
    box = await e2b.AsyncSandbox.connect(sandbox_id)
    await box.files.write("/dev/shm/state", "kept")
    await box.pause()
    assert not await box.is_running()
    await box.connect()
    assert await box.files.read("/dev/shm/state") == "kept"
    command = await box.commands.run("sleep 600", background=True)
    assert await box.kill()
    with pytest.raises(Exception, match=CUT_SHORT):
        await command.wait()
    assert not await box.is_running()


metadata = {"tour": str(uuid.uuid4())}
with e2b.Sandbox.create(metadata=metadata, envs={"OF_SANDBOX": "1"}, timeout=3600) as sandbox:
    (listed,) = e2b.Sandbox.list(e2b.SandboxQuery(metadata=metadata)).next_items()
    assert listed.sandbox_id == sandbox.sandbox_id
    assert sandbox.get_metrics()[-1].mem_used > 0
    commands(sandbox)
    files(sandbox)
    if sys.argv[1:]:
        port(sandbox, sys.argv[1])
    asyncio.run(pause_and_kill(sandbox.sandbox_id))
print(importlib.metadata.version("e2b"))
