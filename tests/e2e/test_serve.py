"""`berth serve` and `berth env`, and the server that `berth run` starts for itself."""

import contextlib
import fcntl
import shlex
import signal
import socket
import ssl
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from harness import Server, wait_until
from harness.certificate import make_certificate
from harness.cli import TIMEOUT, Cli
from harness.server import is_alive


@pytest.fixture
def data_dir():
    # Not under pytest's tmp_path, which is too long for the path of a Unix socket.
    with tempfile.TemporaryDirectory(prefix="berth-") as parent:
        yield Path(parent) / "the data"


def test_a_port_in_use_disturbs_nothing(data_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = Cli().fails("serve", "--data-dir", data_dir, "--listen", address)
    assert address in line
    assert "in use" in line
    assert not data_dir.exists()


def test_a_second_server_disturbs_nothing(server, berth, sandbox):
    line = berth.fails("serve", "--listen", "127.0.0.1:0")
    assert server.url in line
    assert str(server.data_dir) in line
    assert berth("exec", sandbox.id, "echo", "alive") == "alive\n"


def test_a_server_that_is_still_starting_keeps_a_second_out(data_dir):
    data_dir.mkdir()
    with (data_dir / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert str(data_dir) in Cli().fails("serve", "--data-dir", data_dir, "--listen", "127.0.0.1:0")
    assert not (data_dir / "url").exists()


@pytest.mark.parametrize(
    ("settings", "listen", "message"),
    [
        ("[pool]\nsize = many\n", "127.0.0.1:0", "many"),
        ("[server]\ntls_cert = missing.pem\ntls_key = missing.pem\n", "127.0.0.1:0", "missing.pem"),
        ("", "127.0.0.1:99999", "99999"),
        (None, "127.0.0.1:0", "berth.ini"),
    ],
)
def test_bad_settings(data_dir, tmp_path, settings, listen, message):
    config = tmp_path / "berth.ini"
    if settings is not None:
        config.write_text(settings)
    assert message in Cli().fails("serve", "--data-dir", data_dir, "--config", config, "--listen", listen)
    assert not data_dir.exists()


def test_the_key_is_not_sent_to_a_stale_url(data_dir):
    data_dir.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as successor:
        (data_dir / "url").write_text(f"http://127.0.0.1:{successor.getsockname()[1]}\n")
        (data_dir / "api-key").write_text("berth_" + "0" * 40 + "\n")
        assert "no server is running" in Cli().fails("ls", "--data-dir", data_dir)
        successor.setblocking(False)
        with pytest.raises(BlockingIOError):
            successor.accept()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_env_waits_for_a_starting_server_and_a_signal_stops_it(data_dir, stop):
    berth = Cli(server_data_dir=data_dir)
    with berth.start("env") as env, berth.start("serve", "--listen", "127.0.0.1:0") as server:
        words = shlex.split(env.communicate(timeout=TIMEOUT)[0].decode())
        url, key = ((data_dir / name).read_text().removesuffix("\n") for name in ("url", "api-key"))
        assert words[::2] == ["export"] * 7
        assert dict(word.split("=", 1) for word in words[1::2]) == {
            "BERTH_URL": url,
            "BERTH_TOKEN": key,
            "E2B_API_URL": url,
            "E2B_SANDBOX_URL": url,
            "E2B_VOLUME_API_URL": url,
            "E2B_DOMAIN": "localhost:" + url.rpartition(":")[2],
            "E2B_API_KEY": key.replace("berth_", "e2b_"),
        }
        assert stat.S_IMODE(data_dir.stat().st_mode) == 0o700
        soft, hard = psutil.Process(server.pid).rlimit(psutil.RLIMIT_NOFILE)
        assert soft == hard
        assert psutil.Process(server.pid).rlimit(psutil.RLIMIT_CORE) == (0, 0)

        server.send_signal(stop)
        assert server.wait(TIMEOUT) == 0
    assert not (data_dir / "url").exists()


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A server with TLS, and a CLI that trusts it. Its base is frozen, so it restarts quickly."""
    cert, key = make_certificate(tmp_path_factory.mktemp("tls"))
    trust = ssl.create_default_context(cafile=cert)
    with Server(verify=trust, server_tls_cert=cert, server_tls_key=key, pool_size=0) as server:
        berth = Cli(server_data_dir=server.data_dir)
        berth.env["SSL_CERT_FILE"] = str(cert)
        yield server, berth


@pytest.fixture
def stopped(secure):
    """The same, with the server stopped and one of its sandboxes running on."""
    server, berth = secure
    with server.create() as survivor:
        server.stop()
        try:
            yield server, berth, survivor
        finally:
            wait_until(lambda: not temporary_servers(server.data_dir), "the temporary server to end")
            server.start()


def temporary_servers(data_dir):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[1:] == ["serve", "--temporary", "--data-dir", str(data_dir)]:
                found.append(process)
    return found


def test_tls(secure):
    server, berth = secure
    assert server.url.startswith("https://")
    assert berth("run", "cat", input=b"x" * 1000000) == "x" * 1000000
    assert "certificate" in Cli(server_data_dir=server.data_dir).fails("ls")


def test_run_starts_a_server_and_leaves_what_was_there(stopped):
    server, berth, _ = stopped
    keepers = server.keepers().keys()
    assert "server ready in" in berth.run("run", "--time", "true").stderr.decode()
    assert "no server is running" in berth.fails("ls")
    assert server.keepers().keys() == keepers
    assert berth("run", "echo", "again") == "again\n"
    assert "listening" in (server.data_dir / "temporary.log").read_text()


def test_runs_share_a_server_that_ends_with_the_last_even_if_that_is_killed(stopped):
    server, berth, survivor = stopped
    keepers = server.keepers().keys()
    with contextlib.ExitStack() as stack:
        command = ["run", "sh", "-c", "echo up; cat"]
        runs = [stack.enter_context(berth.start(*command, stdin=subprocess.PIPE)) for _ in range(3)]
        assert [run.stdout.readline() for run in runs] == [b"up\n"] * 3
        wait_until(lambda: len(temporary_servers(server.data_dir)) == 1, "one server to remain")
        (shared,) = temporary_servers(server.data_dir)
        family = [shared, *shared.children(recursive=True)]

        assert len(berth("ls", "-q").split()) == 4
        assert berth("exec", survivor.id, "echo", "alive") == "alive\n"
        assert "`berth serve`" in berth.fails("create")
        assert "`berth run`" in berth.fails("serve", "--listen", "127.0.0.1:0")

        runs[0].kill()
        assert runs[1].communicate(b"still here", timeout=TIMEOUT) == (b"still here", b"")
        assert is_alive(shared)
        runs[2].kill()
    wait_until(lambda: not any(map(is_alive, family)), "the server and its machines to end")
    assert server.keepers().keys() == keepers


def test_run_says_why_its_server_cannot_start(data_dir):
    line = Cli(server_data_dir=data_dir, vmm_qemu="/no/such/qemu").fails("run", "true", status=125)
    assert "/no/such/qemu" in line
    wait_until(lambda: not temporary_servers(data_dir), "the temporary server to end")
