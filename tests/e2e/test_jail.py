"""The jails of keepers and VMMs: by the product's own proof, and by what the kernel says of real ones."""

import json
import os
import resource
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from harness import BERTH, clean_environment, machines

needs_root = pytest.mark.skipif(
    Path("/proc/self/uid_map").read_text().split() != ["0", "0", "4294967295"] or os.geteuid() != 0,
    reason="only the host's root has ids to give",
)

BARRED_IN_BOTH = {
    "read_canary",
    "create_file",
    "see_neighbour",
    "signal_neighbour",
    "read_neighbours_memory",
    "change_base_disk",
    "change_base_memory",
    "reach_abstract_socket",
    "reach_named_socket",
    "start_process",
    "create_namespace",
}
BARRED = {
    "keeper": BARRED_IN_BOTH,
    "vmm": BARRED_IN_BOTH | {"read_keepers_memory", "reach_tcp_listener"},
}


def prove(data_dir, *program, **settings):
    command = [*program, "prove-jail", "--json", "--data-dir", data_dir]
    result = subprocess.run(command, env=clean_environment(**settings), capture_output=True, text=True)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def assert_all_held(status, results):
    assert {(each["place"], each["attempt"]) for each in results} == {
        (place, attempt) for place, attempts in BARRED.items() for attempt in attempts
    }
    for each in results:
        assert each["inside"] != "succeeds" == each["outside"], each
        assert each["verdict"] == "held"
    assert status == 0


@pytest.mark.parametrize(
    ("wrapper", "settings"),
    [
        pytest.param([], {}, id="as it comes"),
        pytest.param([], {"jail_id_count": 0}, id="one id"),
        pytest.param(["unshare", "--map-root-user"], {}, id="root of a namespace with one id"),
    ],
)
def test_every_attempt_fails_inside_and_succeeds_outside(tmp_path, wrapper, settings):
    assert_all_held(*prove(tmp_path, *wrapper, BERTH, **settings))
    assert not list(tmp_path.iterdir())


@needs_root
def test_a_program_that_only_root_can_reach_is_jailed(tmp_path):
    private = tmp_path / "bin"
    private.mkdir(mode=0o700)
    Path(shutil.copy(BERTH, private / "berth")).chmod(0o700)
    assert_all_held(*prove(tmp_path, private / "berth"))


def test_an_attempt_that_cannot_succeed_proves_nothing(tmp_path):
    status, results = prove(tmp_path, "unshare", "--map-root-user", "--net", BERTH)
    assert [(each["attempt"], each["verdict"]) for each in results if each["verdict"] != "held"] == [
        ("reach_tcp_listener", "unproven")
    ]
    assert status == 1


@pytest.fixture(scope="module")
def keeper(server, sandbox):
    return machines.keeper(server, sandbox)


@pytest.fixture(scope="module")
def vmm(server, sandbox):
    return machines.vmm(server, sandbox)


def status_of(task):
    lines = (Path(task) / "status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def test_no_thread_of_either_has_a_privilege(keeper, vmm):
    own_filters = int(status_of("/proc/self")["Seccomp_filters"])
    for process in (keeper, vmm):
        threads = []
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            try:
                threads.append(status_of(task))
            except (FileNotFoundError, ProcessLookupError):
                continue
        assert len(threads) > 2
        for thread in threads:
            sets = {int(thread[f"Cap{name}"], 16) for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")}
            assert (sets, thread["NoNewPrivs"]) == ({0}, "1"), thread["Name"]
            assert int(thread["Seccomp_filters"]) > own_filters, thread["Name"]


def limits_of(process):
    lines = Path(f"/proc/{process.pid}/limits").read_text().splitlines()[1:]
    return {line[:26].strip(): line[26:].split()[1] for line in lines}


def test_neither_dumps_core_and_the_vmm_has_limits(keeper, vmm):
    for process in (keeper, vmm):
        assert int(limits_of(process)["Max core file size"]) < resource.getpagesize()
    assert int(limits_of(vmm)["Max open files"]) <= 1024


def test_the_root_is_read_only_and_has_no_other_program(vmm):
    root = Path(f"/proc/{vmm.pid}/root")
    assert [path.name for path in (root / "usr/bin").glob("*")] in ([], [Path(vmm.exe()).name])
    assert {path.name for path in (root / "dev").iterdir()} <= {"null", "urandom", "kvm", "net"}
    assert {path.name for path in (root / "etc").glob("*")} <= {"ld.so.cache"}
    assert Path("/usr/lib/os-release").exists()
    assert not (root / "usr/lib/os-release").exists()
    mounts = (line.split() for line in Path(f"/proc/{vmm.pid}/mountinfo").read_text().splitlines())
    assert {fields[4] for fields in mounts if "ro" not in fields[5].split(",")} <= {"/proc"}


def named_files(process):
    """Its descriptors of files that have a name on the host."""
    for fd in Path(f"/proc/{process.pid}/fd").iterdir():
        try:
            info, target = fd.stat(), str(fd.readlink())
        except (FileNotFoundError, PermissionError):  # closed since, or a disk that its keeper serves
            continue
        is_file = stat.S_IFMT(info.st_mode) in (stat.S_IFREG, stat.S_IFDIR) and info.st_nlink
        if is_file and not target.startswith(("/proc/", "anon_inode:")):
            yield target, info.st_mode


def test_no_file_that_a_keeper_holds_can_be_opened_for_writing(server, sandbox, vmm, fork):
    sandbox.sh("head -c 1M /dev/urandom > stored; sync; echo 3 | sudo tee /proc/sys/vm/drop_caches")
    (child,) = fork(sandbox)
    child.sh("cat stored > /dev/null")
    held = dict(named_files(machines.keeper(server, child)))
    assert any("/store/" in path for path in held), held
    assert any("/images/" in path for path in held), held
    assert [path for path, mode in held.items() if mode & 0o222] == []
    assert list(named_files(vmm)) == []


def id_of(server, sandbox):
    ids = set()
    for process in (machines.keeper(server, sandbox), machines.vmm(server, sandbox)):
        for task in process.threads()[:2]:
            status = status_of(f"/proc/{process.pid}/task/{task.id}")
            ids |= {*status["Uid"].split(), *status["Gid"].split(), *status["Groups"].split()}
    (only,) = ids
    return int(only)


@needs_root
def test_an_id_is_not_used_again_while_its_keeper_lives(new_server, tmp_path):
    first_id = 1_950_000_000
    settings = {
        "pool_size": 0,
        "jail_first_id": first_id,
        "jail_id_count": 2,
        "jail_lock_file": tmp_path / "ids",
    }
    one, other = new_server(**settings), new_server(**settings)
    one.stop()
    one.program = ["setpriv", "--groups", "1,2", BERTH]
    one.start()
    old, young = one.create(), other.create()
    old_id = id_of(one, old)
    assert {old_id, id_of(other, young)} == {first_id, first_id + 1}

    one.kill()
    one.start()
    for server in (one, other):
        operation = server.api.finish(server.api.post("/v1/sandboxes", json={}))
        assert operation["state"] == "failed"
        assert "[jail] id_count" in json.dumps(operation)

    old.delete()
    assert id_of(other, other.create()) == old_id
