"""Images that are laid out like well-known ones, but made of the host's own programs."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from .images import busybox_members, directory, file, layer, symlink

# Prints its ids, its directory and its environment, and fails if it cannot write in /tmp.
PROBE = r"""
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv, char **env) {
    printf("%d:%d %s\n", getuid(), getgid(), getcwd((char[999]){0}, 999));
    while (*env) puts(*env++);
    return access("/tmp", W_OK);
}
"""


@functools.cache
def probe(*compiler):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*compiler, "-xc", "-o", f"{folder}/probe", "-"], input=PROBE.encode(), check=True)
        return Path(folder, "probe").read_bytes()


def glibc(folder):
    listing = subprocess.run(["ldd", "/bin/true"], capture_output=True, text=True, check=True).stdout
    paths = map(Path, re.findall(r"(/\S+) \(", listing))
    return [file(f"{folder}/{path.name}", path.read_bytes(), mode=0o755) for path in paths]


def alpine():
    """musl and busybox, with links that are absolute."""
    return layer(
        *busybox_members(),
        file("lib/ld-musl-x86_64.so.1", Path("/lib/ld-musl-x86_64.so.1").read_bytes(), mode=0o755),
        file("usr/bin/probe", probe("musl-gcc"), mode=0o755),
        file("etc/passwd", "root:x:0:0:root:/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"),
        file("etc/group", "root:x:0:root\nwheel:x:10:app\napp:x:1000:\n"),
        symlink("etc/mtab", "/proc/mounts"),
        symlink("var/run", "/run"),
        *map(directory, ["dev", "proc", "sys", "run", "root"]),
        directory("tmp", 0o1777),
    )


def fedora():
    """A merged /usr, directories that nobody may write, and links to what systemd would make."""
    return layer(
        *(directory(f"usr/{name}", 0o555) for name in ("bin", "lib", "lib64")),
        *(symlink(name, f"usr/{name}") for name in ("bin", "lib", "lib64")),
        *glibc("lib64"),
        symlink("lib/x86_64-linux-gnu", "../lib64"),  # where the host's loader looks
        file("bin/probe", probe("gcc"), mode=0o755),
        file("etc/passwd", "root:x:0:0:root:/root:/bin/bash\napp:x:1000:1000::/home/app:/bin/bash\n"),
        file("etc/shadow", mode=0),
        file("etc/machine-id", mode=0o444),
        symlink("etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"),
        symlink("etc/hosts", "/run/hosts"),
        symlink("var/run", "../run"),
        directory("run/lock"),
        directory("proc", 0o555),
        directory("tmp", 0o1777),
    )


def distroless():
    """A C library and accounts, but no shell."""
    return layer(
        *glibc("lib/x86_64-linux-gnu"),
        symlink("lib64", "/lib/x86_64-linux-gnu"),
        file("usr/bin/probe", probe("gcc"), mode=0o755),
        file(
            "etc/passwd",
            "root:x:0:0::/root:/sbin/nologin\nnonroot:x:65532:65532::/home/nonroot:/sbin/nologin",
        ),
        directory("home/nonroot", 0o700, uid=65532, gid=65532),
    )


def scratch():
    """One static program."""
    return layer(file("bin/probe", probe("musl-gcc", "-static"), mode=0o755))
