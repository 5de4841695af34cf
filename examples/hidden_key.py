"""Calls an API from a sandbox, with a key that the sandbox never sees. The gateway adds it on the way out.

eval "$(berth env)" && API_KEY=... python examples/hidden_key.py https://api.example.com/v1/me
"""

import os
import sys
import uuid
from urllib.parse import urlsplit

from e2b import ALL_TRAFFIC, Sandbox, Secret

url = sys.argv[1]
host = urlsplit(url).hostname or sys.exit(f"{url} is not a URL")
name = f"example-{uuid.uuid4().hex}"

Secret.create(name, os.environ["API_KEY"])
try:
    with Sandbox.create(
        envs={"URL": url},
        network={
            "deny_out": [ALL_TRAFFIC],
            "allow_out": [host],
            "rules": {host: [{"transform": {"headers": {"Authorization": f"Bearer {Secret.fill(name)}"}}}]},
        },
    ) as sandbox:
        print(sandbox.commands.run('curl --silent --show-error --fail "$URL"').stdout)
finally:
    Secret.destroy(name)
