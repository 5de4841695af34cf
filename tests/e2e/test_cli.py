"""The client commands against a running server. test_cli_cp.py has `cp`."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import time
import uuid

import pytest
from harness import BERTH, Sandbox, wait_until
from harness.cli import TIMEOUT, Cli
from harness.mock import mock_server


def sandboxes_named(api, name):
    return [sandbox for sandbox in api.list_all("/v1/sandboxes") if sandbox["name"] == name]


def is_running(sandbox, pattern):
    return sandbox.exec("pgrep", "-fx", pattern)["exit_code"] == 0


@pytest.fixture
def name():
    return f"cli-{uuid.uuid4()}"


@pytest.fixture
def offline(tmp_path):
    return Cli(server_data_dir=tmp_path / "data")


def test_every_command_has_help_with_examples(offline):
    commands = re.findall(r"^  (\w+)  +[A-Z]", offline("help"), re.MULTILINE)
    assert {"run", "create", "ls", "exec", "shell", "cp", "rm", "serve", "env", "template"} <= set(commands)
    for command in commands:
        text = offline(command, "--help")
        assert text == offline("help", command)
        assert f"berth {command}" in text.split("Examples:")[1]
    assert re.fullmatch(r"berth \d+\.\d+\.\d+\n", offline("--version"))


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["exce"], 1, "did you mean `berth exec`?"),
        (["\x1b[2J"], 1, "unknown command '\\x1b[2J'"),
        (["ls", "--quite"], 1, "unknown option --quite"),
        (["ls", "dev"], 1, "unexpected argument 'dev'"),
        (["ls"], 1, "start one with `berth serve`"),
        (["create"], 1, "start one with `berth serve`"),
        (["exec", "dev", "true"], 125, "start one with `berth serve`"),
        (["exec", "dev", "-it", "bash"], 125, "go before the sandbox"),
        (["exec", "dev", "--"], 125, "needs a command"),
        (["run"], 125, "needs COMMAND"),
        (["run", "--memory", "512", "true"], 125, "such as 512m"),
        (["run", "--disk", "9999999t", "true"], 125, "too large"),
        (["run", "--cpus", "1.5", "true"], 125, "whole number"),
        (["run", "--timeout", "soon", "true"], 125, "--timeout"),
        (["run", "-e", "=1", "true"], 125, "NAME=VALUE"),
        (["run", "--env-file", "missing.env", "true"], 125, "missing.env"),
        (["run", "echo", b"\xff"], 125, "not UTF-8"),
        (["run", "--boot", "true"], 125, "needs --snapshot"),
        (["create", "base", "--snapshot", "a"], 1, "not both"),
        (["create", "--snapshot-interval", "often"], 1, "--snapshot-interval"),
        (["pause", "--boot", "dev"], 1, "unknown option --boot"),
        (["checkpoint", "--expires-in", "soon", "dev"], 1, "--expires-in"),
        (["fork", "-n", "0", "dev"], 1, "from 1 to 1000"),
        (["rollback", "dev"], 1, "needs SANDBOX SNAPSHOT"),
        (["snapshot", "dev"], 1, "`berth checkpoint` makes"),
        (["snapshot", "rm"], 1, "rm SNAPSHOT"),
        (["review", "dev", "--"], 125, "needs a command"),
        (["admin", "store", "mend"], 1, "unknown action"),
        (["admin", "store", "check"], 1, "no server is running"),
        (["cp", "a", "b"], 1, "SANDBOX:PATH"),
        (["cp", "a:x", "b:y"], 1, "SANDBOX:PATH"),
        (["template", "build", "ubuntu"], 1, "only `base`"),
    ],
)
def test_a_mistake_gets_one_clear_line(offline, tmp_path, args, status, message):
    assert message in offline.fails(*args, status=status, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_variables_choose_the_server(server, offline):
    offline("ls", env={"BERTH_URL": server.url, "BERTH_TOKEN": server.key})
    assert "BERTH_TOKEN is not" in offline.fails("ls", env={"BERTH_URL": server.url})
    wrong = {"BERTH_URL": server.url, "BERTH_TOKEN": "berth_" + "0" * 40}
    assert "check BERTH_TOKEN" in offline.fails("ls", env=wrong)
    offline("ls", "--data-dir", server.data_dir, env=wrong)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = wrong | {"BERTH_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        assert "unset BERTH_URL" in offline.fails("run", "true", status=125, env=down)


def test_run_passes_everything_through_and_deletes_its_sandbox(berth, api, name):
    script = "cat; echo oops >&2; exit 42"
    result = berth.run("run", "--rm", "--time", "--name", name, "sh", "-c", script, input=b"x\n", status=42)
    assert result.stdout == b"x\n"
    times = r"sandbox started in \d+ ms, command ran in \d+ ms \(\w+, (KVM|emulated)\)"
    assert re.fullmatch(f"oops\nberth: {times}\n", result.stderr.decode())
    assert not sandboxes_named(api, name)


def test_the_sandbox_of_a_killed_run_is_deleted(berth, api, name):
    with berth.start("run", "--name", name, "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        (made,) = sandboxes_named(api, name)
        assert (made["idle_timeout"], made["idle_action"]) == ("10s", "delete")
        assert (made["snapshot_interval"], made["on_failure"]) == (None, "fail")
        sandbox = Sandbox(api, made["id"])
        sandbox.update(idle_timeout="1s")
    wait_until(lambda: not sandbox.exists(), "the sandbox to be deleted")


@pytest.mark.parametrize(("command", "memory"), [(["create"], "144m"), (["run"], "160m")])
def test_an_interrupt_during_creation_leaves_nothing(berth, api, name, command, memory):
    # A size that is new has to boot, which gives time to interrupt.
    operands = ["sleep", "600"] if command == ["run"] else []
    with berth.start(*command, "--name", name, "--memory", memory, *operands) as process:
        wait_until(lambda: sandboxes_named(api, name), "the creation to begin")
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == 130
    assert not sandboxes_named(api, name)


def test_streams_are_separate_and_binary_safe(berth, sandbox):
    data = random.Random(1).randbytes(3 << 20)
    result = berth.run("exec", sandbox.id, "tee", "/dev/stderr", input=data)
    assert result.stdout == data
    assert result.stderr == data


@pytest.mark.slow
def test_a_reader_that_pauses_past_the_end_of_the_command_loses_nothing(berth, sandbox):
    with (
        open("/dev/zero", "rb") as endless,
        berth.start("exec", sandbox.id, "head", "-c1000000", stdin=endless) as process,
    ):
        time.sleep(45)  # longer than the server waits for any client that is leaving
        assert process.communicate(timeout=TIMEOUT) == (bytes(1000000), b"")


def test_a_command_need_not_read_its_input(berth, sandbox):
    with (
        open("/dev/zero", "rb") as endless,
        berth.start("exec", sandbox.id, "head", "-c1", stdin=endless) as process,
    ):
        assert process.communicate(timeout=TIMEOUT) == (b"\0", b"")
        assert process.returncode == 0


@pytest.mark.parametrize("input", [None, b""])
@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["no-such-program"], 127, "no-such-program"),
        (["/etc/passwd"], 126, "/etc/passwd"),
        (["-w", "/no/such/directory", "true"], 125, "/no/such/directory"),
        (["-w", "/cannot run here", "true"], 125, "/cannot run here"),
        (["-u", "nobody-at-all", "true"], 125, "nobody-at-all"),
        (["--timeout", "0.2", "sleep", "600"], 137, "timed out after 0.2s"),
    ],
)
def test_exit_statuses(berth, sandbox, input, args, status, message):
    options = args[:2] if args[0].startswith("-") else []
    line = berth.fails("exec", *options, sandbox.id, *args[len(options) :], status=status, input=input)
    assert message in line


def test_running_out_of_memory_is_named(berth, sandbox):
    line = berth.fails("exec", sandbox.id, "dd", "if=/dev/zero", "of=/dev/null", "bs=460M", status=137)
    assert "out of memory" in line


def test_options_end_at_the_command(berth, sandbox):
    words = ["printf", "%s|", "-e", "--", "--help", "", "é ü"]
    assert berth("exec", sandbox.id, *words) == "-e|--|--help||é ü|"
    assert berth("exec", sandbox.id, "--", *words) == "-e|--|--help||é ü|"
    assert (
        berth("exec", "-u", "root", "-w", "/etc", "--", sandbox.id, "sh", "-c", "whoami; pwd")
        == "root\n/etc\n"
    )


def test_variables(berth, sandbox, tmp_path):
    file = tmp_path / "vars.env"
    file.write_bytes(
        "\ufeffA=1\r\n# note\r\nexport B=\"two words\"\r\nC='é #3'\r\nD=file\r\nOURS\r\nUNSET".encode()
    )
    options = ["-e", "D=a=b", "--env-file", file, "-e", "E", "-e", "F="]
    lines = berth("exec", *options, sandbox.id, "env", env={"OURS": "4", "E": "5"}).splitlines()
    assert {"A=1", "B=two words", "C=é #3", "D=a=b", "OURS=4", "E=5", "F="} <= set(lines)
    assert not any(line.startswith("UNSET") for line in lines)

    file.write_text("A=1\nTOKEN: hunter2\n")
    line = berth.fails("exec", "--env-file", file, sandbox.id, "env", status=125)
    assert "vars.env:2" in line
    assert "hunter2" not in line


def test_json_result(berth, sandbox):
    text = berth(
        "exec", "--json", sandbox.id, "sh", "-c", "cat; echo b >&2; exit 3", input=b"a\xff", status=3
    )
    assert json.loads(text) == {
        "exit_code": 3,
        "status": "exited",
        "out_of_memory": False,
        "stdout": "a\ufffd",
        "stderr": "b\n",
        "output_truncated": False,
    }


def test_closed_output_ends_the_command(berth, sandbox):
    script = '"$0" exec "$1" yes closed | head -1; echo "${PIPESTATUS[0]}"'
    result = subprocess.run(
        ["bash", "-c", script, BERTH, sandbox.id],
        env=berth.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=TIMEOUT,
        check=True,
    )
    assert (result.stdout, result.stderr) == (b"closed\n141\n", b"")
    wait_until(lambda: not is_running(sandbox, "yes closed"), "the command to end")


def test_sigterm_gets_through_full_streams(berth, sandbox):
    with (
        open("/dev/zero", "rb") as endless,
        berth.start("exec", sandbox.id, "yes", "stuck", stdin=endless) as process,
    ):
        assert process.stdout.readline() == b"stuck\n"
        process.terminate()
        assert process.wait(TIMEOUT) == 143
    assert not is_running(sandbox, "yes stuck")


@pytest.mark.parametrize("options", [[], ["-it"]])
def test_ctrl_c_reaches_the_children_of_a_shell(berth, sandbox, options):
    with berth.on_terminal("exec", *options, sandbox.id, "sh", "-c", "sleep 601; echo") as terminal:
        wait_until(lambda: is_running(sandbox, "sleep 601"), "the command to start")
        terminal.type("\x03")
        assert terminal.wait() == 130
        assert terminal.as_at_first
    wait_until(lambda: not is_running(sandbox, "sleep 601"), "the child to end")


def test_a_second_ctrl_c_kills_the_tree(berth, sandbox):
    script = "trap 'echo caught' INT; setsid sleep 602 & echo up; while :; do wait; done"
    with berth.on_terminal("exec", sandbox.id, "sh", "-c", script) as terminal:
        terminal.expect("up")
        terminal.type("\x03")
        terminal.expect("caught")
        terminal.type("\x03")
        assert terminal.wait() == 137
    wait_until(lambda: not is_running(sandbox, "sleep 602"), "the child to end")


def test_typing_is_passed_on_only_with_i(berth, sandbox):
    with berth.on_terminal("exec", sandbox.id, "wc", "-c") as terminal:
        terminal.type("abc\n")
        terminal.expect("0\r\n")
        assert terminal.wait() == 0
    with berth.on_terminal("exec", "-i", sandbox.id, "wc", "-c") as terminal:
        terminal.type("abc\n\x04")
        terminal.expect("4\r\n")
        assert terminal.wait() == 0


@pytest.mark.parametrize("input", [None, b"abc", b"ab\n"])
def test_piped_input_ends_on_a_terminal_too(berth, sandbox, input):
    assert berth("exec", "-t", sandbox.id, "wc", "-c", input=input).endswith(f"{len(input or '')}\r\n")


def test_shell(berth, sandbox):
    with berth.on_terminal("shell", sandbox.id, size=(31, 97)) as terminal:
        terminal.expect("$ ")
        assert not terminal.as_at_first
        terminal.type('echo "$(stty size) $TERM"\r')
        terminal.expect("31 97 xterm-256color")
        terminal.resize(40, 120)
        terminal.type('until [ "$(stty size)" = "40 120" ]; do :; done; exit 7\r')
        assert terminal.wait() == 7
        assert terminal.as_at_first
    assert berth("shell", sandbox.id, input=b"echo $((6 * 7))\n") == "42\n"


def test_the_terminal_is_restored_when_the_sandbox_goes(berth, fresh_sandbox):
    with berth.on_terminal("exec", "-it", fresh_sandbox.id, "sh", "-c", "echo up; sleep 600") as terminal:
        terminal.expect("up")
        fresh_sandbox.delete()
        assert terminal.wait() == 125
        terminal.expect("berth: ")
        assert terminal.as_at_first


def test_create_ls_rm(berth, api, name):
    name += " \x1b[31m"
    label = f"test={uuid.uuid4()}"
    made = json.loads(
        berth("create", "--json", "--name", name, "-l", label, "-e", "A=1", "--idle-timeout", "5m")
    )
    with (
        Sandbox(api, made["id"]) as first,
        Sandbox(api, berth("create", "base", "-l", label).strip()) as second,
    ):
        assert (made["name"], made["idle_timeout"], made["idle_action"]) == (name, "5m", "suspend")
        assert first.id in berth.fails("create", "--name", name)

        assert berth("ls", "-q", "--label", label).split() == [second.id, first.id]
        assert [each["id"] for each in json.loads(berth("ls", "--json", "--label", label))] == [
            second.id,
            first.id,
        ]
        _, _, row = berth("ls", "--label", label).splitlines()
        assert row.split()[:2] == [first.id[:12], "running"]
        assert row.endswith(" \\x1b[31m")

        for reference in (name, first.id[:12], first.id[4:12], first.id[4:].replace("-", "")):
            assert berth("exec", reference, "printenv", "A") == "1\n"
        for reference in ("", "sbx_", "-"):
            assert "no sandbox" in berth.fails("rm", reference)

        result = berth.run("rm", name, "missing", second.id, status=1)
        assert b"'missing'" in result.stderr
        assert not first.exists()
        assert not second.exists()
        berth("rm", "-f", first.id)


def test_an_ambiguous_name_lists_the_matches(berth, new_sandbox, name):
    twins = [new_sandbox(name=name), new_sandbox(name=name)]
    line = berth.fails("rm", name)
    assert all(twin.id in line and twin.exists() for twin in twins)


def test_ls_reads_every_page():
    pages = {
        "": {"data": [{"id": "one"}, {"id": "two"}], "next_cursor": "pc1_a.b"},
        "pc1_a.b": {"data": [{"id": "three"}], "next_cursor": None},
    }
    with mock_server(lambda _, target: pages[target.partition("cursor=")[2]]) as berth:
        assert berth("ls", "-q").split() == ["one", "two", "three"]


@pytest.mark.parametrize("end", ["succeeded", "failed"])
def test_a_long_operation_is_polled_with_its_progress(end):
    accepted = {"sandbox_id": f"sbx_{uuid.uuid4()}", "operation_id": f"op_{uuid.uuid4()}", "operation": None}
    polls = [
        {"state": "running", "progress_message": "booting\x07"},
        {"state": end, "terminal_error": "no luck"},
    ]
    deleted = []

    def answer(method, target):
        if method == "DELETE":
            deleted.append(target.rpartition("/")[2])
            return accepted | {"operation": {"state": "succeeded"}}
        return polls.pop(0) if target.endswith(accepted["operation_id"]) else accepted

    with mock_server(answer) as berth:
        result = berth.run("create", status=int(end == "failed"))
    assert b"] booting\\x07\n" in result.stderr
    if end == "failed":
        assert result.stderr.endswith(b"berth: no luck\n")
        assert deleted == [accepted["sandbox_id"]]
    else:
        assert (result.stdout.decode().strip(), deleted) == (accepted["sandbox_id"], [])


@pytest.mark.parametrize(
    "options",
    [
        ["-eA=-w1", "-w/tmp", "-uroot"],
        ["-e=A=-w1", "-w=/tmp", "-iuroot"],
        ["--env", "-wB=", "-ie", "A=-w1", "-e", "-uC=", "--workdir=/tmp", "-u=0"],
    ],
)
def test_a_value_may_be_joined_to_its_option(berth, sandbox, options):
    script = 'echo "$A" "$PWD" "$(id -u)" "$0"'
    assert berth("exec", *options, sandbox.id, "sh", "-c", script, "-eX=1") == "-w1 /tmp 0 -eX=1\n"


def test_a_refused_create_says_why(berth):
    assert "ubuntu" in berth.fails("run", "--template", "ubuntu", "true", status=125)
    assert "128" in berth.fails("create", "--memory", "1m")


def test_template_build_is_a_no_op_when_cached(berth, sandbox):
    result = berth.run("template", "build", "base", env={"PATH": os.devnull})
    assert result.stdout.decode() == f"the template base@{sandbox.get()['template_digest']} is ready\n"
    assert result.stderr == b""
