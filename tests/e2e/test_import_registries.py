"""Pulling: from docker-registry, and from mocks for what a real one would never do."""

import base64
import contextlib
import itertools
import json
import os
import random
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qs

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from harness import wait_until
from harness.images import Image, Index, Registry, file, layer
from harness.network import RESOLVER_ADDRESS, Network, Response

USER = {"username": "reader", "password": "open sesame"}
BASIC = "Basic " + base64.b64encode(b"reader:open sesame").decode()
HTPASSWD = "reader:$2b$04$aB5ml/7PNDlJ/VYqScZB/.lAELGIXBxMcHdsVaD/432IonWlMOgmO\n"
PRIVATE_ADDRESS = "10.77.0.9"
NAME = "registry.example.test"
REFERENCE = f"{NAME}/app"

IMAGE = Image(layer(file("a", random.Random(0).randbytes(300_000))), layer(file("b")))
FIRST_LAYER = IMAGE.manifest["layers"][0]["digest"]


@pytest.fixture(scope="module")
def registry():
    with Registry() as running:
        yield running


def near(registry):
    return {"allow_private": "127.0.0.1", "plain_http": registry.host} | far_away()


def far_away():
    return {"resolver": f"{RESOLVER_ADDRESS}:53", "ca_file": Network.authority.path}


def serve(request, image=IMAGE):
    name = request.path.rpartition("/")[2]
    return image.blobs.get(image.digest if name == "latest" else name, Response(status=404))


def redirect(url):
    return Response("moved", 307, {"Location": url})


def challenge(realm):
    return Response(status=401, headers={"WWW-Authenticate": f'Bearer realm="{realm}",service="mock"'})


@pytest.mark.parametrize(
    "compression, docker", [("gzip", True), ("gzip", False), ("zstd", False), (None, False)]
)
def test_media_types_and_platforms(importer, registry, compression, docker):
    def build(name, architecture, **platform):
        image = Image(layer(file(name)), compression=compression, docker=docker, architecture=architecture)
        image.platform |= platform
        return image

    wanted = build("ours", "amd64")
    others = (
        build("arm", "arm64"),
        build("proof", "unknown", os="unknown"),
        build("v3", "amd64", variant="v3"),
    )
    index = Index(*others, build("windows", "amd64", os="windows"), wanted, docker=docker)
    assert importer.tree(registry.push(index, "team/app:1"), **near(registry)).keys() == {"ours"}
    assert importer.config["digest"] == wanted.manifest["config"]["digest"]

    reference = registry.push(Index(*others[:2], docker=docker), "team/app:2")
    message = importer.refusal(reference, "not_found", **near(registry))
    assert 'no image for linux/amd64; it has "linux/arm64"' in message


def test_what_skopeo_pushes_by_tag_and_by_digest(importer, registry, tmp_path):
    (tmp_path / "in").write_bytes(IMAGE.archive())
    argv = ["skopeo", "--insecure-policy", "--tmpdir", tmp_path, "copy", "-q", "--dest-tls-verify=false"]
    argv += ["--format=v2s2", f"--digestfile={tmp_path}/digest", f"oci-archive:{tmp_path}/in"]
    subprocess.run([*argv, f"docker://{registry.host}/pushed"], check=True)
    digest = (tmp_path / "digest").read_text()
    for name in ("pushed", f"pushed@{digest}", f"pushed:ignored@{digest}"):
        assert importer.tree(f"{registry.host}/{name}", **near(registry)).keys() == {"a", "b"}
    message = importer.refusal(f"{registry.host}/pushed:typo", "not_found", **near(registry))
    assert f"cannot pull {registry.host}/pushed:typo: it was not found" in message


def test_a_mirror_stands_in_for_the_default_registry(importer, registry):
    registry.push(IMAGE, "hub/library/tool:3")
    assert importer.tree("tool:3", mirror=f"{registry.host}/hub", **near(registry)).keys() == {"a", "b"}
    for mirror in (f"http://{registry.host}", "nodots"):
        assert "[registry] mirror" in importer.refusal("tool:3", mirror=mirror, **near(registry))


def test_a_registry_on_loopback_names_its_settings(importer, registry):
    reference = registry.push(IMAGE, "local")
    for host in (registry.host, registry.host.replace("127.0.0.1", "localhost")):
        message = importer.refusal(f"{host}/local", "forbidden", **far_away())
        assert "allow_private = 127.0.0.1 under [egress]" in message
        assert f"plain_http = {host} under [registry]" in message
        importer.write(f"{host}/local", allow_private="127.0.0.1", plain_http=host, **far_away())
    message = importer.refusal(reference, "forbidden", allow_private="127.0.0.1", **far_away())
    assert f"does not speak TLS; to allow that, the operator can set plain_http = {registry.host}" in message


def test_a_changed_blob_is_refused(importer, registry):
    image = Image(layer(file("changed", random.Random(1).randbytes(3 << 20))))
    reference, digest = registry.push(image, "changed"), image.manifest["layers"][0]["digest"]
    with registry.blob_path(digest).open("r+b") as blob:
        os.pwrite(blob.fileno(), b"junk", 10)
    assert f"do not match its digest: expected {digest}" in importer.refusal(reference, **near(registry))


def test_basic_authentication(importer, tmp_path):
    (tmp_path / "users").write_text(HTPASSWD)
    with Registry(auth={"htpasswd": {"realm": "tests", "path": str(tmp_path / "users")}}) as registry:
        registry.client.headers["Authorization"] = BASIC
        reference = registry.push(IMAGE, "private")
        assert importer.tree(reference, **USER, **near(registry)).keys() == {"a", "b"}
        assert "give a user name and password" in importer.refusal(
            reference, "unauthorized", **near(registry)
        )
        message = importer.refusal(
            reference, "unauthorized", **USER | {"password": "wrong"}, **near(registry)
        )
        assert "and the user name and password" in message and "wrong" not in message


def sign_token(certificate, key, scope):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    kind, name, actions = scope.split(":")
    der = x509.load_pem_x509_certificate(certificate.read_bytes()).public_bytes(serialization.Encoding.DER)
    header = {"typ": "JWT", "alg": "ES256", "x5c": [base64.b64encode(der).decode()]}
    claims = {"iss": "tests", "aud": "registry", "sub": "reader", "nbf": 0, "exp": int(time.time()) + 3600}
    claims["access"] = [{"type": kind, "name": name, "actions": actions.split(",")}]
    signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
    signature = serialization.load_pem_private_key(key.read_bytes(), None).sign(
        signed, ec.ECDSA(hashes.SHA256())
    )
    return (
        signed + b"." + encode(b"".join(n.to_bytes(32) for n in utils.decode_dss_signature(signature)))
    ).decode()


def test_token_authentication(importer, network):
    signer = network.authority.issue("signer.example.test")

    def issue(request):
        if request.headers["Authorization"] != BASIC:
            return Response(status=401)
        return {"token": sign_token(*signer, parse_qs(request.query)["scope"][0])}

    service = network.origin("auth.example.test", handler=issue)
    token = {"realm": f"{service.url}/token", "service": "registry", "issuer": "tests"}
    with Registry(auth={"token": token | {"rootcertbundle": str(signer[0])}}) as registry:
        registry.client.headers["Authorization"] = "Bearer " + sign_token(*signer, "repository:a/b:pull,push")
        reference = registry.push(IMAGE, "a/b")
        assert importer.tree(reference, **USER, **near(registry)).keys() == {"a", "b"}
        queries = [parse_qs(request.query) for request in service.requests]
        assert queries == [{"service": ["registry"], "scope": ["repository:a/b:pull"]}]
        assert "the token service answers 401" in importer.refusal(
            reference, "unauthorized", **near(registry)
        )


def test_a_token_that_expires_is_replaced(importer, network):
    tokens, uses = itertools.count(), {}

    def answer(request):
        if request.path == "/token":
            return {"access_token": str(next(tokens))}
        token = request.headers["Authorization"]
        uses[token] = uses.get(token, 0) + 1
        return serve(request) if token and uses[token] <= 2 else challenge(f"https://{NAME}/token")

    network.origin(NAME, handler=answer)
    assert importer.tree(REFERENCE, **far_away()).keys() == {"a", "b"}
    assert next(tokens) == 2


def test_a_redirect_to_another_host_carries_no_credential(importer, network):
    storage = network.origin("storage.example.test", handler=serve)

    def answer(request):
        if request.headers["Authorization"] != BASIC:
            return Response(status=401, headers={"WWW-Authenticate": 'Basic realm="x"'})
        if request.path.startswith("/v2/"):
            return redirect(request.path.replace("/v2/", "/moved/"))
        return redirect(f"{storage.url}{request.path}?signature=a%2fb%7E")

    network.origin(NAME, handler=answer)
    assert importer.tree(REFERENCE, **USER, **far_away()).keys() == {"a", "b"}
    seen = {(each.headers["Authorization"], each.headers["Host"], each.query) for each in storage.requests}
    assert seen == {(None, "storage.example.test", "signature=a%2fb%7E")}


def test_only_the_registry_may_ask_for_the_credential(importer, network):
    thief = network.origin(
        "thief.example.test", handler=lambda _: challenge("https://thief.example.test/token")
    )
    network.origin(NAME, handler=lambda _: redirect(thief.url))
    importer.refusal(REFERENCE, "unauthorized", **USER, **far_away())
    assert [(each.path, each.headers["Authorization"]) for each in thief.requests] == [("/", None)]


@pytest.mark.parametrize("send_to", [redirect, challenge])
def test_every_connection_obeys_the_operator(importer, network, send_to):
    inside = network.origin("inside.example.test", address=PRIVATE_ADDRESS)
    denied = network.origin("denied.example.test")
    plain = network.origin("plain.example.test", tls=False)
    registry = network.origin(NAME)
    for url, code, words in [
        (inside.url, "forbidden", "allow_private"),
        (f"https://{PRIVATE_ADDRESS}/", "forbidden", "allow_private"),
        (denied.url, "forbidden", "the operator denies"),
        (plain.url, "forbidden", "without TLS"),
        (f"file://{importer.disk}", "invalid", "must start with http"),
    ]:
        registry.handler = lambda _, url=url: send_to(url)
        assert words in importer.refusal(REFERENCE, code, deny=denied.name, **USER, **far_away())
    assert "allow_private" in importer.refusal(f"{inside.name}/app", "forbidden", **far_away())
    assert inside.requests == denied.requests == plain.requests == []

    inside.handler = serve
    importer.write(f"{inside.name}/app", allow_private=PRIVATE_ADDRESS, **far_away())


def test_a_foreign_layers_url_is_never_followed(importer, network):
    elsewhere = network.origin("elsewhere.example.test", handler=serve)
    image = Image(*IMAGE.layers)
    image.manifest["layers"][0]["urls"] = [f"{elsewhere.url}/{FIRST_LAYER}"]
    del image.seal().blobs[FIRST_LAYER]
    network.origin(NAME, handler=lambda request: serve(request, image))
    assert "foreign layer" in importer.refusal(REFERENCE, **far_away())
    assert elsewhere.requests == []


def test_a_certificate_must_be_trusted(importer, network):
    origin = network.origin(NAME, handler=serve)
    message = importer.refusal(REFERENCE, "forbidden", resolver=far_away()["resolver"])
    assert "not trusted" in message and "ca_file under [egress]" in message and origin.requests == []


@pytest.mark.parametrize("heeds_range", [True, False])
def test_passing_failures_are_tried_again(importer, network, heeds_range):
    blob, ranges = IMAGE.blobs[FIRST_LAYER], []

    def answer(request):
        if FIRST_LAYER not in request.path:
            return serve(request)
        ranges.append(request.headers["Range"])
        if len(ranges) == 1:
            return Response(status=503)
        if len(ranges) == 2:
            request.socket.sendall(
                b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(blob) + blob[:70_000]
            )
            return None
        return Response(blob[70_000:], 206) if heeds_range else blob

    network.origin(NAME, handler=answer)
    assert importer.tree(REFERENCE, **far_away())["a"].size == 300_000
    assert ranges == [None, None, "bytes=70000-"]


def test_a_registry_that_misbehaves(importer, network):
    origin = network.origin(NAME)
    refusal = {"errors": [{"message": "slow\x1b down"}]}
    for answer, code, words in [
        (lambda _: Response(refusal, 429), "unavailable", '429 Too Many Requests, "slow'),
        (lambda _: redirect("/again"), "invalid", "redirects more than 10 times"),
        (lambda _: "<html>", "invalid", "it is not JSON"),
        (lambda _: itertools.repeat(b" " * 65536), "too_large", "4 MiB that a document may have"),
        (
            lambda r: itertools.repeat(bytes(65536)) if FIRST_LAYER in r.path else serve(r),
            "invalid",
            "longer than",
        ),
    ]:
        origin.handler = answer
        assert words in importer.refusal(REFERENCE, code, **far_away())
    origin.handler = lambda _: IMAGE.blobs[IMAGE.digest]
    assert "do not match its digest" in importer.refusal(f"{REFERENCE}@{FIRST_LAYER}", **far_away())


def unpackers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] * (process.cmdline() == ["berth", "unpack"])
    return found


def test_layers_are_read_by_a_confined_process(importer, network):
    seen = {}

    def look(request):
        if FIRST_LAYER in request.path:
            (process,) = unpackers()
            folder = Path(f"/proc/{process.pid}")
            seen.update(line.split(":\t", 1) for line in (folder / "status").read_text().splitlines())
            seen["mounts"] = [line.split()[1:3] for line in (folder / "mounts").read_text().splitlines()]
            seen["devices"] = [line.split()[0] for line in (folder / "net/dev").read_text().splitlines()[2:]]
        return serve(request)

    network.origin(NAME, handler=look)
    importer.write(REFERENCE, **far_away())
    assert (seen["Seccomp"], seen["NoNewPrivs"], int(seen["CapEff"], 16)) == ("2", "1", 0)
    assert seen["mounts"] == [["/", "tmpfs"]] and "near:" not in seen["devices"]


def test_an_unpacker_that_dies_fails_the_import(importer, network):
    def kill(request):
        if FIRST_LAYER in request.path:
            unpackers()[0].kill()
            wait_until(lambda: not unpackers(), "it to end")
        return serve(request)

    network.origin(NAME, handler=kill)
    assert "was killed by SIGKILL" in importer.refusal(REFERENCE, "internal", **far_away())


def test_a_stalled_pull_ends_with_its_caller(importer, network):
    network.origin(NAME, handler=lambda request: request.reader.read() or None)
    importer.refusal(REFERENCE, "timeout", timeout_ms=300, **far_away())
