"""The whole job, done by a user with no privilege. Tests that run as root become one in a mount namespace of
their own, so nothing changes on the host."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import BERTH, Server, clean_environment, machines
from harness.cli import Cli

NOBODY = 65534

# Shows the user what an ordinary host would: a /dev/net/tun open to all, the program, and built images.
BECOME_NOBODY = f"""
view=$1 cache=$2 berth=$3
shift 3
umask 022
mount -t tmpfs -o mode=755 view "$view"
cd "$view"
mknod -m 666 tun c 10 200
mount --bind tun /dev/net/tun
install "$berth" berth
mkdir -p cache/images/builds
chown -R {NOBODY}:{NOBODY} cache
for build in "$cache"/images/builds/*; do
    name=${{build##*/}}
    mkdir "cache/images/builds/$name"
    mount --bind -o ro "$build" "cache/images/builds/$name"
    install -m 644 "$build/digests" "$name.digests"
    mount --bind "$name.digests" "cache/images/builds/$name/digests"
done
export HOME="$view" BERTH_CACHE_DIR="$view/cache"
exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups --no-new-privs "$view/berth" "$@"
"""


def cache_dir():
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth"
    return os.environ.get("BERTH_CACHE_DIR", default)


@pytest.fixture
def ordinary_server():
    Cli()("template", "build", "base")
    server = Server(first_start=True, pool_size=0)
    if os.geteuid() == 0:
        view = server.directory / "view"
        view.mkdir()
        os.chown(server.directory, NOBODY, NOBODY)
        server.program = ["unshare", "--mount", "sh", "-ec", BECOME_NOBODY, "-", view, cache_dir(), BERTH]
    with server:
        yield server


def test_an_ordinary_user_runs_commands_restarts_and_takes_snapshots(ordinary_server):
    server = ordinary_server
    sandbox = server.create()
    sandbox.write("note", "kept")
    assert sandbox.sh("cat note; sudo id -u") == "kept0\n"
    for process in (machines.keeper(server, sandbox), machines.vmm(server, sandbox)):
        assert set(process.uids()) == {os.geteuid() or NOBODY}

    proof = [*server.program, "prove-jail", "--data-dir", server.data_dir]
    result = subprocess.run(proof, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("held") == len(result.stdout.splitlines()) - 1 > 0

    server.kill()
    server.start()
    assert sandbox.sh("cat note") == "kept"

    sandbox.sh("echo in memory > /dev/shm/note")
    snapshot = sandbox.checkpoint()
    (child,) = sandbox.fork()
    sandbox.sh("rm note /dev/shm/note")
    sandbox.act("rollback", snapshot_id=snapshot)
    sandbox.act("suspend")
    sandbox.act("wake")
    for each in (sandbox, child):
        assert each.sh("cat /dev/shm/note note") == "in memory\nkept"
