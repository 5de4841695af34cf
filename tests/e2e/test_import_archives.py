"""Images from files: OCI layouts, and what `docker save` writes."""

import json
import subprocess

import pytest
from harness.images import (
    Image,
    Index,
    compress,
    digest_of,
    file,
    hard_link,
    layer,
    layout_archive,
    symlink,
)

LAYERS = layer(file("a", "one"), file("b")), layer(file(".wh.b"), file("c"))


def named(name, **options):
    return Image(layer(file(name)), **options)


def saved(config, layers, *members):
    """The older form, with the test's own names for its files."""
    listing = [{"Config": config, "RepoTags": ["app:1"], "Layers": layers}]
    return layer(*members, file("manifest.json", json.dumps(listing)))


def config_of(image):
    digest = image.manifest["config"]["digest"]
    return file(f"{digest[7:]}.json", image.blobs[digest])


@pytest.mark.parametrize("form", ["docker-archive", "oci-archive"])
@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_what_skopeo_saves(importer, tmp_path, form, compression):
    (tmp_path / "in").write_bytes(Image(*LAYERS, User="7").archive())
    argv = ["skopeo", "--insecure-policy", "--tmpdir", tmp_path, "copy", "-q", f"oci-archive:{tmp_path}/in"]
    subprocess.run([*argv, f"{form}:{tmp_path}/out:example.com/app:1"], check=True)
    archive = compress((tmp_path / "out").read_bytes(), compression)
    assert importer.tree(archive, image="example.com/app:1").keys() == {"a", "c"}
    assert importer.config["user"] == "7"


def test_the_configuration(importer):
    image = Image(
        Env=["A=b=c", "BARE", "E="], User="1:2", WorkingDir="/w", Cmd=["x", "y"], Entrypoint="e", Shell=None
    )
    importer.write(image.archive())
    assert importer.config == {
        "digest": image.manifest["config"]["digest"],
        "env": ["A=b=c", "E="],
        "user": "1:2",
        "workdir": "/w",
        "entrypoint": ["e"],
        "cmd": ["x", "y"],
        "shell": [],
    }
    assert "Env in its configuration is not a list" in importer.refusal(Image(Env=[1]).archive())


def test_docker_links_layers_that_repeat(importer):
    image = Image(LAYERS[0], LAYERS[1], LAYERS[0], LAYERS[1])
    members = [file("1/layer.tar", LAYERS[0]), file("2/layer.tar", LAYERS[1]), config_of(image)]
    members += [symlink("3/layer.tar", "../1/layer.tar"), hard_link("4/layer.tar", "2/layer.tar")]
    archive = saved(config_of(image)[0].name, [f"{n}/layer.tar" for n in "1234"], *members)
    assert importer.tree(archive, image="library/app:1").keys() == {"a", "c"}
    assert 'no image named "app:2"; it has "app:1"' in importer.refusal(archive, "not_found", image="app:2")


def test_newer_docker_saves_an_empty_index_for_an_image_with_no_name(importer):
    image = Image(*LAYERS, compression=None)
    blobs = {digest: f"blobs/sha256/{digest[7:]}" for digest in image.blobs}
    members = [file(name, image.blobs[digest]) for digest, name in blobs.items()]
    members.append(file("index.json", '{"schemaVersion": 2, "manifests": null}'))
    layers = [blobs[digest_of(each)] for each in LAYERS]
    archive = saved(blobs[image.manifest["config"]["digest"]], layers, *members)
    assert importer.tree(archive).keys() == {"a", "c"}


def test_choosing_among_images(importer):
    other_platform = named("arm", architecture="arm64")
    index = Index(other_platform, named("two"))
    # Docker saves a whole index, but the blobs of one platform only.
    del index.blobs[other_platform.digest]
    archive = layout_archive({"one": named("one"), "two": index})
    assert importer.tree(archive, image="one").keys() == {"one"}
    assert importer.tree(archive, image="two").keys() == {"two"}
    assert 'several images, so name one; it has "one", "two"' in importer.refusal(archive)
    assert importer.tree(layout_archive({"a": index, "b": index})).keys() == {"two"}
    assert "--platform linux/amd64" in importer.refusal(other_platform.archive())


def test_no_name_in_an_archive_means_a_file_of_the_host(importer, tmp_path):
    """The file is there, and is the very layer that the image wants."""
    host_file, image = tmp_path / "layer.tar", Image(LAYERS[0])
    host_file.write_bytes(LAYERS[0])
    config = config_of(image)
    climbing = "../" * 20 + str(host_file)
    for path, members, words in [
        (str(host_file), [], "there is no file"),
        (climbing, [], "there is no file"),
        ("link", [symlink("link", str(host_file))], "points outside the archive"),
        ("link", [symlink("link", climbing)], "points outside the archive"),
        ("link", [hard_link("link", str(host_file))], "points outside the archive"),
        ("link", [symlink("link", "link")], "there is no file"),
        ("x", [file("../x", LAYERS[0])], "leads outside"),
    ]:
        assert words in importer.refusal(saved(config[0].name, [path], config, *members))

    blob = image.manifest["layers"][0]
    del image.blobs[blob["digest"]]
    blob["urls"] = [host_file.as_uri()]
    assert "URLs are never followed" in importer.refusal(image.seal().archive())
    blob["digest"] = f"sha256:{climbing}"
    assert "a digest must be" in importer.refusal(image.seal().archive())


def test_every_part_is_verified(importer):
    for part, where in [
        ("manifest", "the manifest"),
        ("config", "the configuration"),
        ("layer", "layer 2 of 2"),
    ]:
        image = Image(*LAYERS)
        parts = {
            "manifest": image.descriptor,
            "config": image.manifest["config"],
            "layer": image.manifest["layers"][1],
        }
        digest = parts[part]["digest"]
        good = image.blobs[digest]
        for bad, words in [
            (good[:20] + b"?" + good[21:], f"do not match its digest: expected {digest}"),
            (good + b" ", "longer than"),
            (good[:-1], "but should have"),
        ]:
            image.blobs[digest] = bad
            message = importer.refusal(image.archive())
            assert where in message and words in message

    image = Image(LAYERS[0])
    name = config_of(image)[0].name
    assert "match its diff_id" in importer.refusal(saved(name, ["l"], config_of(image), file("l", LAYERS[1])))
    assert "match its digest" in importer.refusal(saved(name, [], file(name, "{}")))
    assert "lists 0 layers, but its configuration 1" in importer.refusal(saved(name, [], config_of(image)))


def test_what_is_not_an_image(importer):
    chart = Image(*LAYERS)
    chart.manifest["layers"][0]["mediaType"] = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
    old = Image()
    old.manifest["schemaVersion"] = 1
    for archive, words in [
        (b"", "make it with `docker save`"),
        (LAYERS[0], "make it with `docker save`"),
        (b"FROM scratch\n" * 100, "not a sound tar archive"),
        (Image(*LAYERS).archive()[:1800], "not a sound tar archive"),
        (layer(file("index.json", "{")), "index.json: it is not JSON"),
        (chart.seal().archive(), "not a container image"),
        (old.seal().archive(), "schema 1"),
    ]:
        assert words in importer.refusal(archive)


def test_limits(importer):
    for archive, words in [
        (compress(bytes(1 << 20), "gzip") * 100, "expands to more than 64 MiB"),
        (layer(file("x"))[:512] * 20_001, "more than 20000 files"),
        (layer(file("index.json", " " * (9 << 20))), "4 MiB that a document may have"),
        (Image(Env=["A="] * 50_000).archive(), "Env in its configuration has more than 128 KiB"),
        (Image(*[layer()] * 513).archive(), "more than 512 layers"),
    ]:
        assert words in importer.refusal(archive, "too_large", max_mib=32)
