"""`true` in a container, for comparison."""

import json
import os
from pathlib import Path

from . import host

RUNTIMES = ("runc", "runsc")
ROOT_DIRECTORIES = ("usr", "bin", "lib", "lib64")


def prepare(program: str, directory: Path) -> list[str]:
    """Makes a bundle from the runtime's own default configuration, which shows the host's programs read-only
    and has no network. Gives the command that runs it."""
    is_runc, rootless = Path(program).name == "runc", ["--rootless"] if os.geteuid() != 0 else []
    (directory / "rootfs").mkdir(parents=True)
    host.run(program, "spec", "--bundle", directory, *(rootless if is_runc else []))

    path = directory / "config.json"
    config = json.loads(path.read_text())
    config["process"] |= {"args": ["true"], "terminal": False}
    for source in (Path("/", name) for name in ROOT_DIRECTORIES):
        target = directory / "rootfs" / source.name
        if source.is_symlink():
            target.symlink_to(source.readlink())
        elif source.exists():
            target.mkdir()
            mount = {"type": "bind", "options": ["rbind", "ro"]}
            config["mounts"].append(mount | {"source": str(source), "destination": str(source)})
    path.write_text(json.dumps(config))

    flags = [f"--root={directory}/state", *([] if is_runc else ["--network=none", *rootless])]
    return [program, *flags, "run", "--bundle", str(directory), f"berth-bench-{os.getpid()}"]
