"""Key providers as a customer has them. Each has a `definition` for [key_providers], makes keys, revokes and
restores them, and can be away for a block."""

import base64
import os
import secrets
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager

from .services import Service, free_ports

SOFTHSM_MODULE = "/usr/lib/softhsm/libsofthsm2.so"


def new_name():
    return f"key-{uuid.uuid4()}"


@contextmanager
def moved_aside(path):
    aside = path.rename(path.with_name(f"{path.name}.aside"))
    try:
        yield
    finally:
        aside.rename(path)


class KeyFiles:
    def __init__(self, directory):
        self.directory = directory / "keys"
        self.directory.mkdir()
        self.definition = f"file dir={self.directory}"

    def new_key(self):
        name = new_name()
        (self.directory / name).write_text(secrets.token_hex(32) + "\n")
        return name

    def revoke(self, key):
        (self.directory / key).rename(self.directory / f"{key}.revoked")

    def restore(self, key):
        (self.directory / f"{key}.revoked").rename(self.directory / key)

    def away(self):
        return moved_aside(self.directory)


class KeyCommand(KeyFiles):
    """A script with key files of its own. While the file `stall` exists, it stops after it has wrapped."""

    SCRIPT = """#!/bin/sh
cd "$(dirname "$0")/keys" || exit 1
test -e "$2" || { echo "no such key" >&2; exit 77; }
cipher="openssl enc -aes-256-ctr -K $(cat "$2") -iv $(echo "$3" | md5sum | cut -c-32)"
case $1 in
wrap) tee "$2.seen" | base64 -d | $cipher | base64 ;;
unwrap) base64 -d | $cipher -d | base64 ;;
esac
while test "$1" = wrap -a -e ../stall; do touch ../stalled; sleep 0.1; done
"""

    def __init__(self, directory):
        super().__init__(directory)
        self.stall, self.stalled = directory / "stall", directory / "stalled"
        program = directory / "provider"
        program.write_text(self.SCRIPT)
        program.chmod(0o755)
        self.definition = f"command program={program}"

    def data_key(self, key):
        """The last that it wrapped under this key."""
        return base64.b64decode((self.directory / f"{key}.seen").read_text())


class SoftHsm:
    """The server needs `environment` in its own."""

    PIN = "123456"

    def __init__(self, directory):
        self.tokens, self.pin_file, settings = (
            directory / name for name in ("tokens", "pin", "softhsm.conf")
        )
        self.tokens.mkdir()
        self.pin_file.write_text(self.PIN + "\n")
        settings.write_text(f"directories.tokendir = {self.tokens}\n")
        self.environment = {"SOFTHSM2_CONF": str(settings)}
        self.definition = f"pkcs11 module={SOFTHSM_MODULE} token=berth pin_file={self.pin_file}"
        self._material = {}
        self._run(
            "softhsm2-util", "--init-token", "--free", "--label=berth", f"--pin={self.PIN}", "--so-pin=0000"
        )

    def _run(self, *argv, **options):
        done = subprocess.run(argv, env=os.environ | self.environment, capture_output=True, **options)
        assert done.returncode == 0, done

    def _tool(self, key, *args, **options):
        login = ["--module", SOFTHSM_MODULE, "--token-label=berth", "--login", f"--pin={self.PIN}"]
        self._run("pkcs11-tool", *login, "--type=secrkey", f"--label={key}", *args, **options)

    def new_key(self, name=None):
        name = name or new_name()
        self._material[name] = self.tokens.with_name(name)
        self._material[name].write_bytes(os.urandom(32))
        self.restore(name)
        return name

    def revoke(self, key):
        self._tool(key, "--delete-object")

    def restore(self, key):
        self._tool(key, f"--write-object={self._material[key]}", "--key-type=AES:32", "--usage-decrypt")

    def away(self):
        return moved_aside(self.tokens)


class Kms(Service):
    """moto's server, on the loopback."""

    def __init__(self):
        import boto3

        super().__init__("127.0.0.1")
        (self.port,) = free_ports(self.host, 1)
        url = f"http://{self.host}:{self.port}"
        self.definition = f"aws-kms region=eu-west-1 endpoint={url}"
        self.client = boto3.client("kms", region_name="eu-west-1", endpoint_url=url)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def start(self):
        return self._launch(
            [sys.executable, "-m", "moto.server", "-H", self.host, "-p", str(self.port)], self._listens
        )

    def crash(self):
        self._end(signal.SIGKILL)

    def new_key(self):
        return self.client.create_key()["KeyMetadata"]["Arn"]

    def revoke(self, key):
        self.client.disable_key(KeyId=key)

    def restore(self, key):
        self.client.enable_key(KeyId=key)
