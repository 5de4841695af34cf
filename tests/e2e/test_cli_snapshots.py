"""The commands that stop, save, copy and review sandboxes, and those that tend the store."""

import json
import re
import signal
import uuid

import pytest
from harness import Sandbox, expect, wait_until, witness
from harness.cli import TIMEOUT, Cli


@pytest.fixture
def name():
    return f"cli-{uuid.uuid4()}"


def ids(api, path):
    return {item["id"] for item in api.list_all(path)}


def test_pause_suspend_wake(berth, new_sandbox, name):
    box = new_sandbox(name=name)
    mind = witness.plant(box)
    for command, state in (("pause", "paused"), ("suspend", "suspended")):
        assert berth(command, name) == f"{name}\n"
        assert state in berth.fails("exec", name, "true", status=125)
        berth("wake", box.id[4:12])
        assert witness.recall(box) == mind

    partly = berth.run("suspend", "no-such-sandbox", name, status=1)
    assert (partly.stdout.decode(), b"no-such-sandbox" in partly.stderr) == (f"{name}\n", True)
    berth("wake", "--boot", name)
    assert witness.recall(box) == ""


def test_checkpoint_list_roll_back_and_remove(berth, new_sandbox, name):
    box, other = new_sandbox(name=name, snapshot_interval=None), new_sandbox()
    label = f"{name} \x1b[31m"
    mind = witness.plant(box)
    full = berth("checkpoint", "--label", label, name).strip()
    disk = berth("checkpoint", "--disk-only", "--expires-in", "7d", name).strip()

    assert berth("snapshot", "ls", "-q", name).split() == [disk, full]
    assert json.loads(berth("snapshot", "ls", "--json", name)) == box.snapshots()
    head, *rows = (re.split(r"  +", line) for line in berth("snapshot", "ls", name).splitlines())
    newer, older = (dict(zip(head, row, strict=True)) for row in rows)
    assert (
        newer.items()
        >= {"ID": disk[:13], "SANDBOX": box.id[:12], "TYPE": "disk", "EXPIRES": "in 6d", "LABEL": "-"}.items()
    )
    assert (
        older.items()
        >= {"KIND": "checkpoint", "TYPE": "full", "EXPIRES": "-", "LABEL": f"{name} \\x1b[31m"}.items()
    )

    namesake = other.checkpoint(label=label)
    witness.tell(box, "mistake")
    assert berth("rollback", name, label) == f"{full}\n"
    assert witness.recall(box) == mind
    box.act("pause")
    assert b"`berth wake`" in berth.run("rollback", name, full[:13]).stderr
    assert "`berth snapshot ls`" in berth.fails("rollback", name, "no-such-label")

    refusal = berth.fails("snapshot", "rm", label)
    assert full in refusal and namesake in refusal
    berth("snapshot", "rm", namesake, label, disk[5:13])
    assert not {full, disk, namesake} & set(berth("snapshot", "ls", "-q").split())
    assert full in berth.fails("snapshot", "rm", full)
    assert berth("snapshot", "rm", "-f", full) == ""


def test_create_and_run_from_a_snapshot(berth, api, new_sandbox, name):
    source = new_sandbox(env={"A": "1"})
    mind = witness.plant(source)
    source.sh("echo saved >note")
    source.checkpoint(label=name)

    options = ["--snapshot-interval", "5m", "--on-failure", "suspend", "--idle-action", "delete"]
    made = json.loads(berth("create", "--json", "--snapshot", name, *options))
    with Sandbox(api, made["id"]) as box:
        assert (made["snapshot_interval"], made["on_failure"], made["idle_action"]) == (
            "5m",
            "suspend",
            "delete",
        )
        assert (witness.recall(box), box.sh("echo $A")) == (mind, "1\n")
    with Sandbox(api, berth("create", "--snapshot", name, "-e", "B=2").strip()) as box:
        assert box.sh("echo $A$B") == "2\n"
    assert berth("run", "--snapshot", name, "--boot", "sh", "-c", "cat note; ls /dev/shm") == "saved\n"


def test_fork(berth, api, fresh_sandbox):
    mind = witness.plant(fresh_sandbox)
    children = berth("fork", "-n", "2", fresh_sandbox.id).split()
    assert len(set(children)) == 2
    for child in children:
        with Sandbox(api, child) as box:
            assert witness.recall(box) == mind


def test_a_fork_that_partly_fails_prints_the_children_and_the_reason(new_server):
    server = new_server(pool_size=0, capacity_memory_mib=512, capacity_overcommit=2)
    source = server.create()
    result = Cli(server_data_dir=server.data_dir).run("fork", "-n", "3", source.id, status=1)
    assert set(result.stdout.decode().split()) == ids(server.api, "/v1/sandboxes") - {source.id}
    assert re.fullmatch(rb"berth: 2 of 3 copies did not start: .*overcommit.*\n", result.stderr)


class TestReview:
    @pytest.fixture
    def agent(self, api, new_sandbox, name):
        """A paused sandbox, which a review must leave as it was, with nothing beside it."""
        box = new_sandbox(name=name, env={"SECRET": "hidden"}, snapshot_interval=None)
        mind = witness.plant(box)
        box.sh("echo work >note")
        box.checkpoint(label=f"saved-{name}")
        box.sh("echo more >>note")
        box.act("pause")
        before = ids(api, "/v1/sandboxes"), box.snapshots()
        yield box
        assert ids(api, "/v1/sandboxes") <= before[0]
        assert (box.snapshots(), box.get()["state"]) == (before[1], "paused")
        box.act("wake")
        assert (witness.recall(box), box.sh("cat note")) == (mind, "work\nmore\n")

    def test_shows_the_files_and_nothing_else(self, berth, agent, name):
        script = "cat note; rm note; ls /dev/shm; echo ${SECRET-unset}; exit 7"
        assert berth("review", name, "--", "sh", "-c", script, status=7) == "work\nmore\nunset\n"

    def test_opens_a_shell_on_a_snapshot(self, berth, api, agent, name):
        before = ids(api, "/v1/sandboxes")
        with berth.on_terminal("review", f"saved-{name}") as terminal:
            terminal.type("echo $(wc -l <note)-line-$(test -t 0 && echo tty)\n")
            terminal.expect("1-line-tty")
            (copy,) = (item for item in api.list_all("/v1/sandboxes") if item["id"] not in before)
            assert (copy["snapshot_interval"], copy["idle_action"]) == (None, "delete")
            terminal.type("exit 3\n")
            assert terminal.wait() == 3

    def test_cleans_up_when_interrupted(self, berth, agent):
        with berth.start("review", agent.id, "sleep", "600") as review:
            wait_until(lambda: len(agent.snapshots()) == 2, "the review's checkpoint")
            review.send_signal(signal.SIGINT)
            assert review.wait(TIMEOUT) == 130

    def test_does_not_guess(self, berth, new_sandbox, name):
        assert "no sandbox or snapshot" in berth.fails("review", name, status=125)
        box = new_sandbox(name=name)
        snapshot = box.checkpoint(label=name, memory=False)
        refusal = berth.fails("review", name, status=125)
        assert box.id in refusal and snapshot in refusal


def test_the_store_is_checked_and_collected_with_or_without_a_server(new_server):
    server = new_server(pool_size=0)
    berth = Cli(server_data_dir=server.data_dir)
    old = set(server.store_files())
    with server.create(snapshot_interval=None) as box:
        snapshot = box.checkpoint()
    assert berth("admin", "store", "check").endswith("problems: 0\n")

    server.stop()
    pack = max(set(server.store_files()) - old, key=lambda file: file.stat().st_size)
    whole = pack.read_bytes()
    pack.unlink()
    *problems, summary = berth("admin", "store", "check", status=1).splitlines()
    assert any(pack.stem in line and snapshot in line for line in problems)
    assert summary.endswith(f"problems: {len(problems)}")

    pack.write_bytes(whole)
    server.start()
    assert json.loads(berth("admin", "store", "check", "--json"))["ok"]
    expect(server.api.delete(f"/v1/snapshots/{snapshot}"))
    assert re.match(r"removed: [1-9]\d* chunks", berth("admin", "store", "collect"))
    assert not pack.exists()
