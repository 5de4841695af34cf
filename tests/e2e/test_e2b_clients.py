"""E2B's JavaScript SDK, its command line, and an old release of its Python SDK."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest
from harness.e2b_env import client_environment, e2b_variables, run_client
from harness.javascript import CLIENTS, e2b_command, run_javascript
from harness.programs import from_pip

OLD_RELEASE = "2.21.1"


@pytest.fixture(scope="module")
def variables(server):
    return e2b_variables(server)


@pytest.fixture(scope="module")
def cli(variables):
    return lambda *arguments, **options: run_client([*e2b_command(), *arguments], variables, **options)


def test_javascript_runs_commands_and_moves_files(variables):
    assert " pass 9\n" in run_javascript(CLIENTS / "envd.mjs", variables)


def test_javascript_drives_the_control_plane(variables, network, api):
    origin = network.origin("api.example.test", handler=lambda request: request.headers["X-Key"])
    assert " pass 6\n" in run_javascript(CLIENTS / "control.mjs", variables | {"ORIGIN": origin.url})
    assert [request.headers["X-Key"] for request in origin.requests] == ["the-value-of-the-key"]
    assert api.delete("/v1/templates/from-javascript").is_success


def test_an_old_python_sdk(variables):
    path = {"PYTHONPATH": str(from_pip(f"e2b-{OLD_RELEASE}", f"e2b=={OLD_RELEASE}"))}
    assert run_client([sys.executable, CLIENTS / "tour.py"], variables | path).stdout == f"{OLD_RELEASE}\n"


def type_into(argv, variables, home, line):
    """What a program shows on its terminal, if the line is typed at the guest's prompt."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(argv, env=client_environment(variables, home), **streams) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "r+b", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
            while True:
                shown += terminal.read(4096)
                if line and b"$ " in shown:
                    terminal.write(line)
                    line = None
    assert process.returncode == 0, shown
    return shown.decode()


def test_the_command_line_works_with_a_sandbox(cli, variables, tmp_path):
    (name,) = set(re.findall(r"\b[0-9a-f]{32}\b", cli("sandbox", "create", "-d", "--timeout", "3600").stdout))
    assert name in cli("sandbox", "list").stdout
    ran = cli("sandbox", "exec", "-e", "A=b", name, "cat; echo $A >&2; exit 3", input="piped", status=3)
    assert (ran.stdout, ran.stderr[:2]) == ("piped", "b\n")
    assert "MiB" in cli("sandbox", "metrics", name).stdout
    assert "INFO" in cli("sandbox", "logs", name).stdout
    cli("sandbox", "pause", name)
    assert json.loads(cli("sandbox", "info", name, "--format", "json").stdout)["state"] == "paused"
    cli("sandbox", "resume", name)
    connect = [*e2b_command(), "sandbox", "connect", name]
    assert "is 42" in type_into(connect, variables, tmp_path, b"echo is $((6 * 7)); exit\n")
    cli("sandbox", "kill", name)
    assert name not in cli("sandbox", "list").stdout


@pytest.mark.slow
def test_the_command_line_builds_a_template_and_takes_a_snapshot(cli, tmp_path):
    (tmp_path / "note").write_text("copied")
    (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\nCOPY note /srv/\n")
    cli("template", "create", "from-cli", "--cpu-count", "1", "--memory-mb", "512", cwd=tmp_path)
    assert "from-cli" in cli("template", "list").stdout
    (name,) = set(re.findall(r"\b[0-9a-f]{32}\b", cli("sandbox", "create", "-d", "from-cli").stdout))
    assert cli("sandbox", "exec", name, "cat", "/srv/note").stdout == "copied"
    cli("sandbox", "snapshot", "create", name, "--name", "kept-by-cli")
    assert "kept-by-cli" in cli("sandbox", "snapshot", "list").stdout
    cli("sandbox", "snapshot", "delete", "kept-by-cli")
    cli("sandbox", "kill", name)
    assert "public" in cli("template", "publish", "from-cli", "--yes", status=1).stderr
    cli("template", "delete", "from-cli", "--yes")
    assert "from-cli" not in cli("template", "list").stdout
