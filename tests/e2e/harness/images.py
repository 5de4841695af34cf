"""Container images, made by the tests, and a real registry to push them to.

def test_pulls(new_server):
    image = Image(busybox(), layer(file("app/x", "text", uid=1000)), Env=["A=b"], User="1000")
    with Registry() as registry:
        reference = registry.push(image, "team/app:1")
        server = new_server(**registry.settings)
"""

import functools
import gzip
import hashlib
import json
import lzma
import shutil
import socket
import subprocess
import tarfile
import tempfile
import zlib
from pathlib import Path

import httpx

from .waiting import wait_until

MTIME = 1_700_000_000

OCI_TYPES = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
    "zstd": "application/vnd.oci.image.layer.v1.tar+zstd",
    None: "application/vnd.oci.image.layer.v1.tar",
}
DOCKER_TYPES = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "gzip": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


def member(name, kind, data=b"", xattrs=None, **fields):
    """A header and its contents. `fields` are TarInfo's: mode, uid, gid, mtime and so on."""
    header = tarfile.TarInfo(name)
    header.type, header.size, header.mtime = kind, len(data), MTIME
    header.pax_headers = {
        f"SCHILY.xattr.{key}": value.decode(errors="surrogateescape") for key, value in (xattrs or {}).items()
    }
    for key, value in fields.items():
        setattr(header, key, value)
    return header, data


def file(name, data=b"", **fields):
    return member(name, tarfile.REGTYPE, data.encode() if isinstance(data, str) else data, **fields)


def directory(name, mode=0o755, **fields):
    return member(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target, **fields):
    return member(name, tarfile.SYMTYPE, linkname=target, mode=0o777, **fields)


def hard_link(name, target):
    return member(name, tarfile.LNKTYPE, linkname=target)


def layer(*members, form=tarfile.PAX_FORMAT):
    """A tar."""
    blocks = (header.tobuf(form) + data + bytes(-len(data) % 512) for header, data in members)
    return b"".join(blocks) + bytes(1024)


def compress(data, how):
    if how == "zstd":
        return subprocess.run(["zstd", "-1"], input=data, stdout=subprocess.PIPE, check=True).stdout
    return gzip.compress(data, 1, mtime=0) if how == "gzip" else data


def xz_with_vast_dictionary(data):
    """Its block's header asks for 4 GiB."""
    stream = lzma.compress(data)
    header = stream[12:16] + bytes([40]) + stream[17:20]
    return stream[:12] + header + zlib.crc32(header).to_bytes(4, "little") + stream[24:]


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Stored:
    """An image or an index. `blobs` has all that it needs by digest, and `descriptor` points at its top."""

    def __init__(self, docker):
        self.types = DOCKER_TYPES if docker else OCI_TYPES
        self.blobs = {}

    def add(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.blobs[digest_of(data)] = data
        return {"mediaType": self.types[kind], "digest": digest_of(data), "size": len(data)}

    @property
    def digest(self):
        return self.descriptor["digest"]

    def archive(self, name="latest"):
        return layout_archive({name: self})


class Image(Stored):
    """`layers` are tars, and `settings` are the configuration's: Env, User, WorkingDir, Cmd and so on. After
    a change to `config` or `manifest`, call seal()."""

    def __init__(self, *layers, compression="gzip", docker=False, architecture="amd64", **settings):
        super().__init__(docker)
        self.layers = layers
        self.platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest_of(each) for each in layers]}
        self.config = self.platform | {"config": settings, "rootfs": rootfs}
        self.manifest = {
            "schemaVersion": 2,
            "mediaType": self.types["manifest"],
            "layers": [self.add(compression, compress(each, compression)) for each in layers],
        }
        self.seal()

    def seal(self):
        self.manifest["config"] = self.add("config", self.config)
        self.descriptor = self.add("manifest", self.manifest)
        return self


class Index(Stored):
    def __init__(self, *images, docker=False):
        super().__init__(docker)
        self.images = images
        for image in images:
            self.blobs |= image.blobs
        entries = [image.descriptor | {"platform": image.platform} for image in images]
        document = {"schemaVersion": 2, "mediaType": self.types["index"], "manifests": entries}
        self.descriptor = self.add("index", document)


def layout_archive(images):
    """The tar of an OCI layout, from a dict of names and images."""
    entries = [
        image.descriptor | {"annotations": {"org.opencontainers.image.ref.name": name}}
        for name, image in images.items()
    ]
    blobs = {digest: data for image in images.values() for digest, data in image.blobs.items()}
    return layer(
        file("oci-layout", '{"imageLayoutVersion": "1.0.0"}'),
        *(file(f"blobs/{digest.replace(':', '/')}", data) for digest, data in blobs.items()),
        file("index.json", json.dumps({"schemaVersion": 2, "manifests": entries})),
    )


def busybox_members(folder="bin"):
    program = Path(shutil.which("busybox"))
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    links = (symlink(f"{folder}/{name}", f"/{folder}/busybox") for name in applets if name != "busybox")
    return [file(f"{folder}/busybox", program.read_bytes(), mode=0o755), *links]


@functools.cache
def busybox():
    """A layer with a shell and the usual tools, and the users root and app (1000)."""
    return layer(
        *busybox_members(),
        file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"),
        file("etc/group", "root:x:0:\napp:x:1000:\n"),
        directory("root", 0o700),
        directory("home/app", 0o700, uid=1000, gid=1000),
        directory("tmp", 0o1777),
    )


class Registry:
    """docker-registry on loopback, with no TLS, for as long as its block lasts. `options` are parts of its
    configuration, such as `auth`. `settings` are those that let a Server pull from it."""

    def __init__(self, **options):
        self.options = options

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="berth-registry-"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.host = f"127.0.0.1:{probe.getsockname()[1]}"
        self.settings = {"egress_allow_private": "127.0.0.1", "registry_plain_http": self.host}
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.directory)}},
            "http": {"addr": self.host},
            "validation": {"disabled": True},
        }
        (self.directory / "config").write_text(json.dumps(config | self.options))
        with (self.directory / "log").open("w") as log:
            argv = ["docker-registry", "serve", self.directory / "config"]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log)
        self.client = httpx.Client(base_url=f"http://{self.host}", trust_env=False, timeout=120)
        try:
            wait_until(self._listens, "the registry to listen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.directory)

    def _listens(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            return self.client.get("/v2/")
        except httpx.ConnectError:
            return False

    def _put(self, url, content, **headers):
        response = self.client.put(url, content=content, headers=headers)
        assert response.status_code == 201, response.text

    def push(self, image, name):
        """Gives the reference of `name`, which is REPOSITORY[:TAG]. Set `client.headers` to sign in."""
        repository, _, tag = name.partition(":")
        for part in getattr(image, "images", ()):
            self.push(part, f"{repository}:{part.digest}")
        if isinstance(image, Image):
            for blob in (image.manifest["config"], *image.manifest["layers"]):
                if blob["digest"] in image.blobs:
                    upload = self.client.post(f"/v2/{repository}/blobs/uploads/").headers["Location"]
                    self._put(f"{upload}&digest={blob['digest']}", image.blobs[blob["digest"]])
        kind = {"Content-Type": image.descriptor["mediaType"]}
        self._put(f"/v2/{repository}/manifests/{tag or 'latest'}", image.blobs[image.digest], **kind)
        return f"{self.host}/{name}"

    def blob_path(self, digest):
        """Where it keeps a blob, for a test that damages one."""
        algorithm, _, digits = digest.partition(":")
        return self.directory / "docker/registry/v2/blobs" / algorithm / digits[:2] / digits / "data"
