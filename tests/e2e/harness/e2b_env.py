"""Points E2B's clients at a server, as a user does."""

import shlex

from .cli import Cli


def e2b_variables(server):
    """What `eval "$(berth env)"` sets for them. All the URLs are on the loopback."""
    lines = Cli()("env", "--data-dir", server.data_dir).splitlines()
    exported = dict(shlex.split(line)[1].split("=", 1) for line in lines)
    assert (
        exported["E2B_API_URL"] == exported["E2B_SANDBOX_URL"] == exported["E2B_VOLUME_API_URL"] == server.url
    )
    return {name: value for name, value in exported.items() if name.startswith("E2B_")}
