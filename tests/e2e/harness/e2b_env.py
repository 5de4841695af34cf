"""Points E2B's clients at a server, as a user does."""

import os
import shlex
import subprocess
import tempfile

from .cli import Cli
from .waiting import PATIENCE


def e2b_variables(server):
    """What `eval "$(berth env)"` sets for them. All the URLs are on the loopback."""
    lines = Cli()("env", "--data-dir", server.data_dir).splitlines()
    exported = dict(shlex.split(line)[1].split("=", 1) for line in lines)
    assert (
        exported["E2B_API_URL"] == exported["E2B_SANDBOX_URL"] == exported["E2B_VOLUME_API_URL"] == server.url
    )
    return {name: value for name, value in exported.items() if name.startswith("E2B_")}


def client_environment(variables, home):
    """With an empty home, a client finds nobody's own settings."""
    assert {"E2B_API_URL", "E2B_VOLUME_API_URL", "E2B_DOMAIN"} <= variables.keys()
    return {"PATH": os.environ["PATH"], "HOME": str(home), "NO_UPDATE_NOTIFIER": "1"} | variables


def run_client(argv, variables, *, status=0, input="", timeout=600, **options):
    """Checks the exit status, and gives the result, whose output is text. `options` are Popen's."""
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            argv,
            env=client_environment(variables, home),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout * PATIENCE,
            check=False,
            **{"cwd": home} | options,
        )
    assert result.returncode == status, f"status {result.returncode}:\n{result.stdout}{result.stderr}"
    return result
