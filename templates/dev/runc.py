#!/usr/bin/python3 -IS
"""Stands before runc in dockerd's PATH, and makes containers and build steps trust the gateway.

It adds one mount and some variables to what runc is about to start. Docker knows of neither, so no image
keeps them. The mount is under /dev because a mount point there is not part of any layer, and because one
over the image's own bundle would make update-ca-certificates fail."""

import json
import os
import sys
from itertools import pairwise

RUNC = "/usr/sbin/runc"
ROOTS = "/dev/berth"
BUNDLE = f"{ROOTS}/ca-certificates.crt"
MOUNT = {"type": "bind", "source": ROOTS, "destination": ROOTS, "options": ["bind", "ro"]}
VARIABLES = {
    "SSL_CERT_FILE": BUNDLE,
    "CURL_CA_BUNDLE": BUNDLE,
    "GIT_SSL_CAINFO": BUNDLE,
    "REQUESTS_CA_BUNDLE": BUNDLE,
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": BUNDLE,
    "NODE_EXTRA_CA_CERTS": f"{ROOTS}/roots.pem",
    "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={ROOTS}/cacerts",
    "APT_CONFIG": f"{ROOTS}/apt.conf",
}


def add_trust(path: str) -> None:
    """The file describes a container, or one more process for a container that runs."""
    with open(path, "rb") as file:
        spec = json.load(file)
    process = spec.get("process", spec)
    own = process.get("env") or []
    if "BERTH_TRUST=off" in own:
        return
    names = {variable.partition("=")[0] for variable in own}
    process["env"] = own + [f"{name}={value}" for name, value in VARIABLES.items() if name not in names]
    if process is not spec:
        spec.setdefault("mounts", []).append(MOUNT)
    with open(path, "w") as file:
        json.dump(spec, file)


def main(arguments: list[str]) -> None:
    options = dict(pairwise(arguments))
    if "--bundle" in options:
        add_trust(f"{options['--bundle']}/config.json")
    elif "--process" in options:
        add_trust(options["--process"])
    os.execv(RUNC, [RUNC, *arguments])


main(sys.argv[1:])
