"""A short tour of all that differs under KVM. It is quick enough for an emulated host."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from harness import BERTH, Server, clean_environment, machines, witness

# The kernel offers this clock only if the hypervisor says that it is KVM.
CLOCKS = "cat /sys/devices/system/clocksource/clocksource0/available_clocksource"


@pytest.fixture(scope="module")
def cache_dir(tmp_path_factory):
    """Has the images, and no memory of whether KVM works."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    fresh = tmp_path_factory.mktemp("cache")
    (fresh / "images").symlink_to(Path(os.environ.get("BERTH_CACHE_DIR", home / "berth"), "images").resolve())
    return fresh


@pytest.fixture(scope="module")
def server(cache_dir):
    settings = {"vmm_accel": "auto", "cache_dir": cache_dir, "pool_size": 1, "pool_max_size": 1}
    with Server(first_start=True, server_log_level="debug", **settings) as own:
        yield own


@pytest.fixture(scope="module")
def sandbox(server):
    machines.wait_for_pool(server, 1)
    time.sleep(3)  # So that a clock that had stood still would show.
    with server.create() as pooled:
        yield pooled


def assert_on_kvm(sandbox):
    assert sandbox.get()["accelerated"] is True
    assert "kvm-clock" in sandbox.sh(CLOCKS).split()


def assert_clock_is_right(sandbox):
    before = time.time()
    now = float(sandbox.exec("date", "+%s.%N")["stdout"])
    assert before - 1 < now < time.time() + 1


def test_a_boot_proves_kvm_and_that_is_remembered(server, cache_dir):
    assert "with KVM" in server.log()
    assert [verdict.read_text() for verdict in cache_dir.glob("kvm-*")] == ["works\n"]
    doctor = subprocess.run(
        [BERTH, "doctor", "--json"], env=clean_environment(**server.settings), capture_output=True
    )
    (vmm,) = (check for check in json.loads(doctor.stdout)["checks"] if check["name"] == "vmm")
    assert vmm["detail"].endswith("with KVM")


def test_a_pool_hit(server, sandbox):
    assert machines.origin(server, sandbox) == "the pool"
    assert_clock_is_right(sandbox)
    assert_on_kvm(sandbox)


def test_a_command_and_a_file(sandbox):
    content = os.urandom(300_000)
    sandbox.write("/var/tmp/in", content)
    sandbox.sh("dd if=/var/tmp/in of=/var/tmp/out iflag=direct conv=fsync bs=64k")
    assert sandbox.read("/var/tmp/out") == content
    assert sandbox.exec("sh", "-c", "exit 7")["exit_code"] == 7


def test_a_checkpoint_and_a_fork_keep_memory(server):
    with server.create() as parent:
        secret = witness.plant(parent)
        snapshot = parent.checkpoint()
        assert witness.tell(parent, "+") == f"{secret}+"
        with parent.fork()[0] as child:
            assert witness.tell(child, "child") == f"{secret}+child"
            assert_on_kvm(child)
        assert witness.recall(parent) == f"{secret}+"
        parent.act("rollback", snapshot_id=snapshot)
        assert witness.recall(parent) == secret


def test_suspend_and_wake_keep_memory(server, sandbox):
    secret = witness.plant(sandbox)
    vmm = machines.vmm(server, sandbox)
    sandbox.act("suspend")
    machines.wait_gone(vmm)
    time.sleep(3)
    sandbox.act("wake")
    assert_clock_is_right(sandbox)
    assert witness.recall(sandbox) == secret
    assert_on_kvm(sandbox)


def test_a_pool_miss_after_a_restart(server, sandbox):
    server.restart(pool_size=0)
    assert_on_kvm(sandbox)
    with server.create() as restored:
        assert machines.origin(server, restored) == "its base"
        assert_clock_is_right(restored)
        assert_on_kvm(restored)


@pytest.mark.slow
def test_two_vcpus(server):
    with server.create(resources={"vcpu": 2}) as sandbox:
        assert_clock_is_right(sandbox)
        assert_on_kvm(sandbox)
        assert sandbox.sh("nproc; taskset -c 0 echo first; taskset -c 1 echo second") == "2\nfirst\nsecond\n"
