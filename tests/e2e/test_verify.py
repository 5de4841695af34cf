"""`berth verify` passes on a sound host, and fails where the boundary is open or nothing gets through."""

import json
import os
import re
import signal
import subprocess
import tempfile

import psutil
import pytest
from harness import BERTH, clean_environment, machines, wait_until
from harness.cli import Cli
from test_unprivileged import BECOME_NOBODY, NOBODY, cache_dir


@pytest.fixture
def scratch(tmp_path):
    """The command's TMPDIR, which it must leave empty."""
    directory = tmp_path / "scratch"
    directory.mkdir()
    yield directory
    assert list(directory.iterdir()) == []


def start(scratch, *args, **settings):
    cli = Cli(**settings)
    cli.env["TMPDIR"] = str(scratch)
    return cli.start("verify", *args)


def verify(scratch, *args, status, **settings):
    with start(scratch, *args, **settings) as process:
        output, complaints = process.communicate()
    assert process.returncode == status, (output + complaints).decode()
    return output.decode()


def named(report, outcome):
    return {check["name"] for check in report["checks"] if check["outcome"] == outcome}


@pytest.mark.slow
def test_a_sound_host_passes_and_its_own_server_is_left_alone(server, sandbox, scratch, tmp_path):
    config = tmp_path / "berth.ini"
    config.write_text(
        f"[server]\ndata_dir = {server.data_dir}\n"
        "[egress]\nproxy = http://192.0.2.9:3128\nallow_private = 10.20.0.0/16:5432\ndeny = *.example.com\n"
    )
    report = json.loads(verify(scratch, "--config", config, "--json", status=0))
    assert report["passed"]
    assert named(report, "opened") == {"ranges.private"}
    assert named(report, "not_checked") == {"settings.resolver", "settings.proxy"}
    assert report["counts"]["passed"] == len(named(report, "passed")) == len(report["checks"]) - 3
    areas = {name.partition(".")[0] for name in named(report, "passed")}
    assert areas == {
        "ranges",
        "egress",
        "dns",
        "tls",
        "http",
        "secret",
        "lifecycle",
        "canary",
        "vmm",
        "keeper",
    }
    assert Cli()("--version").split()[1] == report["version"]
    assert report["host"]["kernel"] == os.uname().release
    assert sandbox.sh("echo unharmed") == "unharmed\n"
    assert server.api.get("/v1/secrets/canary").status_code == 404


@pytest.mark.slow
def test_an_open_policy_and_open_settings_are_caught(scratch, tmp_path):
    policy = tmp_path / "open.json"
    policy.write_text(json.dumps({"egress": {"default_action": "allow"}, "tls_interception": "off"}))
    table = verify(scratch, "--policy", policy, status=1, egress_allow_private="192.0.2.0/24, 127.0.0.0/8")
    failed = set(re.findall(r"^failed +(\S+)", table, re.MULTILINE))
    assert failed >= {"egress.name", "egress.address", "egress.port", "egress.shared_address"}
    assert failed >= {"dns.refused_name", "http.fronting", "lifecycle.revoked", "lifecycle.revoked_open"}
    assert failed >= {"ranges.loopback", "canary.host_by_name", "canary.host_by_address"}
    assert failed.isdisjoint(
        {"egress.deny", "egress.empty_list", "egress.udp", "secret.host", "ranges.private"}
    )
    assert "the attempt reached the mock" in table
    assert table.splitlines()[-1].startswith("FAILED: ")


@pytest.mark.slow
def test_a_dead_network_does_not_pass(scratch):
    report = json.loads(verify(scratch, "--json", status=1, egress_deny="203.0.113.0/24"))
    assert named(report, "failed") == set()
    assert named(report, "unproven") >= {"egress.name", "secret.host", "http.fronting", "ranges.private"}


def test_an_interrupt_leaves_nothing_behind(scratch):
    with start(scratch, pool_size=0) as process:
        next(line for line in process.stderr if b"trying to get out" in line)
        family = psutil.Process(process.pid)
        members = wait_until(lambda: (found := family.children(recursive=True))[1:] and found, "a VMM")
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0] == b""
        assert process.returncode == 130
    machines.wait_gone(*members)


def test_bad_input_is_refused_before_anything_starts(tmp_path):
    policy = tmp_path / "policy.json"
    policy.write_text('{"egres": {}}')
    assert "egres is unknown" in Cli().fails("verify", "--policy", policy)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_an_ordinary_user_can_verify():
    with tempfile.TemporaryDirectory() as view:
        become = ["unshare", "--mount", "sh", "-ec", BECOME_NOBODY, "-", view, cache_dir(), BERTH]
        result = subprocess.run(
            [*become, "verify", "--json"], env=clean_environment(), capture_output=True, text=True
        )
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["host"]["user_id"] == NOBODY
