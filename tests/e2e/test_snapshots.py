"""Checkpoints, sandboxes made from them, and rollback."""

import hashlib
import uuid
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from harness import collect, expect, expect_error, wait_until, witness

UNKNOWN = f"snap_{uuid.UUID(int=7)}"
SMALLER = {"memory_mib": 256}


def get(api, snapshot_id):
    return api.get(f"/v1/snapshots/{snapshot_id}")


@pytest.fixture(scope="module")
def saved(server):
    """Two checkpoints of a sandbox that then changed, and was deleted."""
    with server.create(env={"A": "1", "B": "2"}, metadata={"source": True}, snapshot_interval=None) as box:
        mind = witness.plant(box)
        box.sh("echo early >note")
        began = datetime.now(UTC)
        disk, full = box.checkpoint(memory=False), box.checkpoint(label="naïve <b>'\"")
        assert witness.tell(box, "late") == mind + "late"
        box.sh("echo late >note; sync")
        return SimpleNamespace(box=box, shown=box.get(), mind=mind, began=began, disk=disk, full=full)


class TestCheckpoint:
    def test_is_described_and_outlives_its_sandbox(self, api, saved):
        full, disk = expect(get(api, saved.full)), expect(get(api, saved.disk))
        common = {
            "sandbox_id": saved.box.id,
            "rolling": False,
            "expires_at": None,
            "resources": saved.shown["resources"],
        }
        assert full.items() >= (common | {"snapshot_type": "full", "label": "naïve <b>'\""}).items()
        assert disk.items() >= (common | {"snapshot_type": "disk", "label": None}).items()
        assert saved.began <= datetime.fromisoformat(disk["created_at"]) <= datetime.now(UTC)
        assert 0 < disk["size_bytes"] < full["size_bytes"]
        assert full["frozen_ms"] > 0

        assert api.list_all(f"{saved.box.path}/snapshots", limit=1) == [full, disk]
        assert [each for each in api.list_all("/v1/snapshots") if each["sandbox_id"] == saved.box.id] == [
            full,
            disk,
        ]

    @pytest.mark.parametrize(("verb", "state"), [("pause", "paused"), ("suspend", "suspended")])
    def test_leaves_a_stopped_sandbox_stopped(self, new_sandbox, verb, state):
        box = new_sandbox()
        mind = witness.plant(box)
        box.act(verb)
        snapshot = box.checkpoint()
        assert box.get()["state"] == state
        expect_error(box.post("exec", command=["true"]), 409, "conflict")
        assert witness.recall(new_sandbox(snapshot=snapshot)) == mind

    def test_expires(self, api, sandbox):
        lasting, brief = sandbox.checkpoint(expires_in="2d"), sandbox.checkpoint(expires_in="0.5s")
        wait_until(lambda: get(api, brief).status_code == 404, "the snapshot to expire")
        assert brief not in [each["id"] for each in sandbox.snapshots()]
        expect_error(api.post("/v1/sandboxes", json={"snapshot": brief}), 404, "not_found")
        created, expires = (
            datetime.fromisoformat(expect(get(api, lasting))[f"{x}_at"]) for x in ("created", "expires")
        )
        assert abs(expires - created - timedelta(days=2)) < timedelta(minutes=1)

    def test_a_retry_takes_no_second_one(self, api, fresh_sandbox):
        call = {"url": f"{fresh_sandbox.path}:checkpoint", "headers": {"Idempotency-Key": str(uuid.uuid4())}}
        first = api.succeed(api.post(**call))
        assert (first["kind"], first["result"]["type"]) == ("checkpoint_sandbox", "snapshot")
        assert api.succeed(api.post(**call)) == first
        assert [each["id"] for each in fresh_sandbox.snapshots() if not each["rolling"]] == [
            first["result"]["snapshot_id"]
        ]

    def test_an_attached_stream_loses_no_byte(self, fresh_sandbox):
        script = "n=0; until [ -e stop ]; do seq $n $((n + 1999)); n=$((n + 2000)); done"
        with fresh_sandbox.stream("sh", "-c", script) as events:
            seen = b""
            for _ in range(3):
                seen += next(event for event in events if event.type == "stdout").bytes
                fresh_sandbox.checkpoint()
            fresh_sandbox.write("stop", b"")
            rest = collect(events)
        lines = (seen + rest.stdout).split()
        assert lines == [b"%d" % n for n in range(len(lines))]
        assert (len(lines) % 2000, rest.exit["exit_code"]) == (0, 0)

    def test_an_upload_loses_no_byte(self, sandbox):
        pieces = [bytes([n]) * 300_000 for n in range(3)]

        def content():
            for piece in pieces:
                yield piece
                sandbox.checkpoint()

        sandbox.write("upload", content())
        assert sandbox.sh("sha256sum upload").split()[0] == hashlib.sha256(b"".join(pieces)).hexdigest()

    @pytest.mark.parametrize(
        ("verb", "body", "status", "field"),
        [
            ("checkpoint", {"label": 7}, 422, "label"),
            ("checkpoint", {"label": "x" * 257}, 400, "label"),
            ("checkpoint", {"memory": "no"}, 422, "memory"),
            ("checkpoint", {"expires_in": "0s"}, 400, "expires_in"),
            ("wake", {"memory": 0}, 422, "memory"),
            ("rollback", {}, 422, "snapshot_id"),
            ("rollback", {"snapshot_id": "latest"}, 400, "snapshot_id"),
            ("fork", {"count": 0}, 400, "count"),
            ("fork", {"count": 1001}, 400, "count"),
            ("fork", {"snapshot_interval": "0.1s"}, 400, "snapshot_interval"),
            ("fork", {"metadata": {"a": "x" * 70_000}}, 400, "metadata"),
            ("fork", {"network_policy": {"egres": {}}}, 400, "network_policy.egres"),
        ],
    )
    def test_bad_request(self, sandbox, verb, body, status, field):
        expect_error(sandbox.post(verb, **body), status, "invalid_request", field=field)


class TestCreate:
    def test_carries_on_from_the_memory_and_the_disk(self, new_sandbox, saved):
        box = new_sandbox(snapshot=saved.full)
        assert witness.recall(box) == saved.mind
        assert box.sh("cat note; echo $A$B") == "early\n12\n"
        shown = box.get()
        for name in ("template", "template_digest", "resources"):
            assert shown[name] == saved.shown[name]
        assert (shown["metadata"], shown["snapshot_interval"], shown["recovered_from"]) == ({}, "1m", None)

    @pytest.mark.parametrize(("env", "seen"), [({"B": "3"}, "3\n"), ({}, "\n")])
    def test_variables_replace_the_snapshots(self, new_sandbox, saved, env, seen):
        assert new_sandbox(snapshot=saved.full, env=env).sh("echo $A$B") == seen

    def test_a_disk_snapshot_boots(self, new_sandbox, saved):
        box = new_sandbox(snapshot=saved.disk)
        assert witness.recall(box) == ""
        assert box.sh("cat note; echo $A$B") == "early\n12\n"

    def test_another_size_needs_a_boot(self, api, new_sandbox, saved):
        response = api.post("/v1/sandboxes", json={"snapshot": saved.full, "resources": SMALLER})
        expect_error(response, 400, "invalid_request", says="512")

        box = new_sandbox(snapshot=saved.full, memory=False, resources=SMALLER | {"disk_mib": 20480})
        assert witness.recall(box) == ""
        assert box.sh("cat note") == "early\n"
        stats = expect(api.get(f"{box.path}/stats"))
        assert stats["memory"]["total_bytes"] <= 256 << 20
        assert stats["disk"]["total_bytes"] > 16384 << 20
        expect_error(box.post("rollback", snapshot_id=saved.full), 400, "invalid_request", says="size")

        mind = witness.plant(box)
        box.act("suspend")
        box.act("wake")
        assert witness.recall(box) == mind

    def test_refused(self, api, saved):
        expect_error(api.post("/v1/sandboxes", json={"snapshot": UNKNOWN}), 404, "not_found", says=UNKNOWN)
        both = {"snapshot": saved.full, "template": "base"}
        expect_error(api.post("/v1/sandboxes", json=both), 400, "invalid_request", says="template")


class TestRollback:
    def test_goes_back_and_forward_and_keeps_the_identity(self, fresh_sandbox):
        box = fresh_sandbox
        mind = witness.plant(box)
        identity = box.sh("echo 1 >note; hostname; cat /etc/machine-id")
        first = box.checkpoint()
        witness.tell(box, "+")
        box.sh("echo 2 >note; touch added")
        second = box.checkpoint()
        box.update(metadata={"today": True})

        result = box.act("rollback", snapshot_id=first)
        assert (result["sandbox_id"], result["state"], result["action"]) == (box.id, "running", "rollback")
        assert witness.recall(box) == mind
        assert box.sh("cat note; ls") == "1\nnote\n"
        assert box.sh("hostname; cat /etc/machine-id") == identity
        assert (box.get()["metadata"], box.get()["recovered_from"]) == ({"today": True}, None)

        box.act("rollback", snapshot_id=second)
        assert witness.recall(box) == mind + "+"
        assert box.sh("cat note; ls") == "2\nadded\nnote\n"

    def test_ends_open_streams_and_keeps_their_tokens(self, fresh_sandbox):
        box = fresh_sandbox
        command = box.command("sh", "-c", "echo waiting; until [ -e go ]; do sleep 0.1; done; echo done")
        with box.attach(command) as events:
            next(event for event in events if event.type == "stdout")
            box.act("rollback", snapshot_id=box.checkpoint())
            assert collect(events).types == ["error"]
        box.write("go", b"")
        with box.attach(command) as events:
            assert collect(events).stdout == b"waiting\ndone\n"

    def test_leaves_a_paused_sandbox_suspended_at_any_sandboxs_snapshot(self, fresh_sandbox, saved):
        box = fresh_sandbox
        own = box.sh("hostname")
        box.act("pause")
        assert box.act("rollback", snapshot_id=saved.full)["state"] == "suspended"
        expect_error(box.post("exec", command=["true"]), 409, "conflict")
        box.act("wake")
        assert witness.recall(box) == saved.mind
        assert box.sh("hostname") == own

    def test_without_memory_it_boots(self, fresh_sandbox, saved):
        fresh_sandbox.act("rollback", snapshot_id=saved.full, memory=False)
        assert witness.recall(fresh_sandbox) == ""
        assert fresh_sandbox.sh("cat note") == "early\n"

    def test_to_an_unknown_snapshot_changes_nothing(self, fresh_sandbox):
        mind = witness.plant(fresh_sandbox)
        expect_error(fresh_sandbox.post("rollback", snapshot_id=UNKNOWN), 404, "not_found", says=UNKNOWN)
        assert witness.recall(fresh_sandbox) == mind


class TestDelete:
    def test_unknown(self, api):
        expect_error(get(api, UNKNOWN), 404, "not_found", says=UNKNOWN)
        expect_error(api.delete(f"/v1/snapshots/{UNKNOWN}"), 404, "not_found", says=UNKNOWN)
        expect_error(api.get(f"/v1/sandboxes/sbx_{uuid.uuid4()}/snapshots"), 404, "not_found")

    def test_leaves_what_sandboxes_need(self, api, new_sandbox):
        source = new_sandbox()
        mind = witness.plant(source)
        digest = source.sh("head -c 1M /dev/urandom >data; sha256sum data")
        copy = new_sandbox(snapshot=source.checkpoint())
        source.act("suspend")
        for snapshot in source.snapshots():
            assert expect(api.delete(f"/v1/snapshots/{snapshot['id']}")) == {"ok": True}
            expect_error(get(api, snapshot["id"]), 404, "not_found")
        assert source.snapshots() == []
        expect(api.post("/v1/admin/store:collect"))

        source.act("wake")
        for box in (source, copy):
            assert witness.recall(box) == mind
            box.sh("sync; echo 3 >/proc/sys/vm/drop_caches", user="root")
            assert box.sh("sha256sum data") == digest
