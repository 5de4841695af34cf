"""Programs that `base` lacks, fetched by the host's own package clients and kept between runs. Each function
gives a directory to copy into a sandbox."""

import fcntl
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from . import outside

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "berth-tests"


def cached(name, fill):
    """fill(directory) makes it, the first time."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / name).exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                fill(draft := Path(scratch, name))
                draft.rename(CACHE / name)
    return CACHE / name


def from_pip(name, *requirements):
    install = [sys.executable, "-m", "pip", "install", "--no-compile", *requirements, "--target"]
    return cached(name, lambda directory: outside.run(*install, directory))


def from_conda_forge(name, *arguments):
    """For what Debian 12 does not have."""

    def fill(directory):
        assert shutil.which("micromamba"), f"install micromamba, which fetches {name} for this test"
        outside.run("micromamba", "create", "-y", "-p", directory, "-c", "conda-forge", *arguments)

    return cached(name, fill)


def debs(sandbox, *packages, reinstall=False):
    """The archives that apt would fetch to install the packages in this sandbox."""
    release = sandbox.sh(". /etc/os-release; echo $VERSION_CODENAME").strip()
    if f"VERSION_CODENAME={release}\n" not in Path("/etc/os-release").read_text():
        pytest.skip(f"this host's apt has no packages for Debian {release}")

    def fill(directory):
        (directory / "partial").mkdir(parents=True)
        status = directory.parent / "status"
        status.write_bytes(sandbox.read("/var/lib/dpkg/status"))
        settings = [f"Dir::State::status={status}", f"Dir::Cache::archives={directory}", "Debug::NoLocking=1"]
        settings += ["Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=", f"APT::Get::ReInstall={reinstall}"]
        outside.run(
            "apt-get",
            *(f"-o{each}" for each in settings),
            "-dy",
            "--no-install-recommends",
            "install",
            *packages,
        )

    return sorted(cached(f"{'+'.join(packages)}-{release}-debs", fill).glob("*.deb"))


def from_debian(sandbox, package):
    """The same, unpacked here, since an emulated guest would take minutes."""
    archives = debs(sandbox, package)

    def fill(directory):
        for archive in archives:
            outside.run("dpkg-deb", "--extract", archive, directory)

    return cached(archives[0].parent.name.removesuffix("-debs"), fill)
