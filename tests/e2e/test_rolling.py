"""The snapshots that the server takes by itself, and how deleted data leaves the store."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise

import pytest
from harness import Server, expect, expect_error, machines, wait_until, witness

MIB = 1 << 20


def rolling(sandbox):
    """Newest first."""
    return [snapshot for snapshot in sandbox.snapshots() if snapshot["rolling"]]


def wait_for_more(sandbox, count):
    """Returns the newest, once that many have been added."""
    before = {snapshot["id"] for snapshot in rolling(sandbox)}
    seen = set()

    def enough():
        now = rolling(sandbox)
        seen.update(snapshot["id"] for snapshot in now)
        return len(seen - before) >= count and now[0]

    return wait_until(enough, f"{count} more rolling snapshots")


def created(shown):
    return datetime.fromisoformat(shown["created_at"]).timestamp()


def test_they_hold_memory_and_disk_and_go_with_their_sandbox(api, new_sandbox):
    box = new_sandbox(snapshot_interval="1s")
    mind = witness.plant(box)
    box.sh("echo saved >note")
    newest = wait_for_more(box, 2)  # The first may have begun before the write.
    assert (newest["snapshot_type"], newest["label"], newest["expires_at"]) == ("full", None, None)
    assert created(rolling(box)[-1]) - created(box.get()) >= 0.5

    witness.tell(box, "mistake")
    box.sh("rm note")
    box.act("rollback", snapshot_id=newest["id"])
    assert (witness.recall(box), box.sh("cat note")) == (mind, "saved\n")
    wait_for_more(box, 1)

    kept = box.checkpoint()
    box.delete()
    assert [snapshot["id"] for snapshot in box.snapshots()] == [kept]
    expect_error(api.get(f"/v1/snapshots/{newest['id']}"), 404, "not_found")


def test_none_is_taken_when_turned_off_or_stopped(new_sandbox):
    off, turned_off, paused, suspended = still = [
        new_sandbox(snapshot_interval=each) for each in (None, "1s", "1s", "1s")
    ]
    turned_off.update(snapshot_interval=None)
    pause = paused.api.succeed(paused.post("pause"))
    suspended.act("suspend")
    wait_until(
        lambda: any(snapshot["created_at"] > pause["completed_at"] for snapshot in rolling(paused)),
        "a last snapshot of the paused sandbox",
    )
    before = [rolling(box) for box in still]

    turned_on = new_sandbox(snapshot_interval=None)
    turned_on.update(snapshot_interval="1s")
    wait_for_more(turned_on, 2)
    assert [rolling(box) for box in still] == before
    assert rolling(off) == []

    paused.act("wake")
    wait_for_more(paused, 1)


def test_they_do_not_keep_a_sandbox_awake(new_sandbox):
    box = new_sandbox(snapshot_interval="1s", idle_timeout="2.5s")
    machines.wait_for_state(box, "suspended")


@pytest.fixture(scope="module")
def own():
    settings = {
        "snapshots_keep": "1s for 2s, 3s for 10m",
        "store_collect_interval": "0.5s",
        "store_linger": "0s",
    }
    with Server(pool_size=0, **settings) as server:
        yield server


def test_they_go_on_under_a_new_server_and_thin_out(own):
    with own.create(snapshot_interval="1s") as box:
        mind = witness.plant(box)
        checkpoint = box.checkpoint()
        first = wait_for_more(box, 1)
        own.kill()
        own.start()
        wait_for_more(box, 5)
        box.act("pause")

        def periods():
            return [created(snapshot) // 3 for snapshot in rolling(box)[1:]]

        wait_until(lambda: all(a > b for a, b in pairwise(periods())), "one snapshot to be left of each 3 s")
        assert periods()[-1] <= created(first) // 3
        assert checkpoint in [snapshot["id"] for snapshot in box.snapshots()]

        box.act("rollback", snapshot_id=rolling(box)[1]["id"])
        box.act("wake")
        assert witness.recall(box) == mind


def test_a_collection_waits_for_another(own):
    with ThreadPoolExecutor() as pool:
        responses = pool.map(own.api.post, ["/v1/admin/store:collect"] * 3)
    assert [response.status_code for response in responses] == [200] * 3


def test_deleted_data_leaves_the_store_by_itself(own):
    expect(own.api.post("/v1/admin/store:collect"))
    before = own.store_bytes()
    with own.create(snapshot_interval=None) as box:
        box.sh("head -c 8M /dev/urandom >data")
        snapshot = box.checkpoint(memory=False)
    time.sleep(1)  # Collections come and go.
    assert own.store_bytes() >= before + 8 * MIB
    expect(own.api.delete(f"/v1/snapshots/{snapshot}"))
    wait_until(lambda: own.store_bytes() < before + MIB, "the store to shrink")
