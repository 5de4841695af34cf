"""Berth's guest under Firecracker alone: the product's configuration, with files in place of descriptors."""

import contextlib
import http.client
import json
import os
import socket
import tempfile
import time
from pathlib import Path

from . import host
from .bare import BareMachine, Guest, receive_fds
from .host import MIB, TIMEOUT_S, BenchError

LISTEN_POLL_S = 0.0001


class Firecracker(BareMachine):
    """It has no overlays, so all restored guests share one disk. They never read what little they write."""

    title = "Firecracker"

    @staticmethod
    def make_disk(guest: Guest) -> Path:
        disk = guest.directory / "baseline.raw"
        host.run("cp", "--sparse=always", "--reflink=auto", "--no-preserve=mode", guest.root_disk, disk)
        os.truncate(disk, guest.disk_mib * MIB)
        return disk

    def _prepare(self, disk: Path, state: bytes) -> int:
        self._disk = disk
        self._own = Path(self.enter_context(tempfile.TemporaryDirectory(dir=self._guest.directory)))
        (self._own / "state").write_bytes(state)
        self._api = self.enter_context(contextlib.closing(http.client.HTTPConnection("localhost")))

        self._launcher, their_fd = self._socket_pair()
        argv = [self._guest.vmm_program, "--api-sock", str(self._own / "api"), "--level", "Error"]
        self._spawn([str(self._guest.make_taps), "restore" if state else "boot", *argv], their_fd)
        return receive_fds(self._launcher, 1)[0]

    def _call(self, method: str, path: str, **body: object) -> None:
        self._api.request(method, path, json.dumps(body).encode())
        response = self._api.getresponse()
        if answer := response.read() or response.status != http.client.NO_CONTENT:
            raise BenchError(f"the baseline's Firecracker refused {path}: {answer!r}")

    def _connect_api(self) -> None:
        self._api.sock = connection = socket.socket(socket.AF_UNIX)
        deadline = time.monotonic() + TIMEOUT_S
        while connection.connect_ex(str(self._own / "api")) != 0:
            if time.monotonic() > deadline:
                raise BenchError("the baseline's Firecracker does not listen")
            time.sleep(LISTEN_POLL_S)
        connection.settimeout(TIMEOUT_S)

    def _configure(self) -> None:
        guest = self._guest
        files = {
            "/boot-source": {
                "kernel_image_path": str(guest.directory / "vmlinux"),
                "initrd_path": str(guest.directory / "initramfs"),
            },
            "/drives/root": {"path_on_host": str(self._disk)},
            "/drives/system": {"path_on_host": guest.system_disk},
        }
        for path, body in guest.firecracker_configuration.items():
            self._call("PUT", path, **(body | files.get(path, {})))

    def _start(self, restore: bool) -> None:
        self._launcher.sendall(b"!")
        self._connect_api()
        if restore:
            memory = {"backend_type": "File", "backend_path": f"/proc/self/fd/{self._memory_fd}"}
            state = str(self._own / "state")
            self._call("PUT", "/snapshot/load", snapshot_path=state, mem_backend=memory, resume_vm=True)
        else:
            self._configure()
            self._call("PUT", "/actions", action_type="InstanceStart")

    def set_running(self, running: bool) -> None:
        self._call("PATCH", "/vm", state="Resumed" if running else "Paused")

    def save(self, state: Path) -> None:
        memory = f"/proc/self/fd/{self._memory_fd}"
        self._call("PUT", "/snapshot/create", snapshot_path=str(state), mem_file_path=memory)
