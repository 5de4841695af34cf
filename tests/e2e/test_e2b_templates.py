"""Template builds through E2B's Python SDK."""

import e2b
import httpx
import pytest

OPTIONS = {"cpu_count": 1, "memory_mb": 512}


def test_a_template_is_built_started_tagged_and_deleted(e2b_server, new_e2b_sandbox, tmp_path):
    (tmp_path / "greeting").write_text("hello")
    (tmp_path / "src/deep").mkdir(parents=True)
    for name in ("src/a.py", "src/deep/b.py", "src/c.txt"):
        (tmp_path / name).write_text(name)
    template = (
        e2b.Template(file_context_path=tmp_path)
        .from_base_image()
        .set_workdir("/srv/app")
        .copy("greeting", "./")
        .copy("src/**/*.py", "code")
        .set_envs({"WHERE": "$PATH"})
        .run_cmd("[[ $(whoami) == user ]] && cp greeting copy")
        .set_start_cmd("touch /dev/shm/up; exec sleep 600", e2b.wait_for_file("/dev/shm/up"))
    )
    logs = []
    built = e2b.Template.build(
        template, "greeter", on_build_logs=logs.append, min_free_disk_mb=20480, **OPTIONS
    )
    assert any("cp greeting copy" in entry.message for entry in logs)
    assert e2b.Template.exists("greeter")
    assert not e2b.Template.exists("stranger")

    e2b.Template.assign_tags("greeter:default", "stable")
    assert {(tag.tag, tag.build_id) for tag in e2b.Template.get_tags("greeter")} == {
        ("default", built.build_id),
        ("stable", built.build_id),
    }
    info = e2b.Template.get_info("greeter")
    assert (info.build_count, info.is_default, info.default_build.build_id) == (1, False, built.build_id)
    assert e2b.Template.get_info("base").default_build.memory_mb == 512
    with pytest.raises(e2b.TemplateNotFoundException):
        e2b.Template.get_info("stranger")
    headers = {"X-API-KEY": e2b_server.key}
    waiting = httpx.post(f"{e2b_server.url}/v3/templates", json={"name": "greeter"}, headers=headers).json()

    def builds(**filters):
        pages, found = e2b.Template.list_builds("greeter", limit=1, **filters), []
        while pages.has_next:
            found += [(each.build_id, each.tags) for each in pages.next_items()]
        return found

    unbuilt, ready = (waiting["buildID"], []), (built.build_id, ["default", "stable"])
    assert builds() == [unbuilt, ready]
    assert builds(tags=["default"]) == [ready]
    assert builds(statuses=[e2b.TemplateBuildStatus.WAITING]) == [unbuilt]

    box = new_e2b_sandbox("greeter:stable")
    assert int(box.commands.run("df -m --output=avail / | tail -1").stdout) > 20480
    assert (
        box.commands.run("cat copy; pwd; pgrep -c -x sleep; [[ $WHERE == *:/bin* ]]").stdout
        == "hello/srv/app\n1\n"
    )

    assert box.commands.run("find code -type f | sort").stdout == "code/a.py\ncode/deep/b.py\n"

    e2b.Template.remove_tags("greeter", "stable")
    assert "greeter" in [each.template_id for each in e2b.Template.list().next_items()]
    assert httpx.delete(f"{e2b_server.url}/templates/greeter", headers=headers).status_code == 204
    assert not e2b.Template.exists("greeter")


@pytest.mark.slow
def test_a_failed_step_is_named(e2b_server):
    template = e2b.Template().from_template("base").run_cmd("true").run_cmd("exit 7")
    with pytest.raises(e2b.BuildException, match=r"^step 2: RUN exit 7: .* 7"):
        e2b.Template.build(template, "failing", **OPTIONS)
    assert e2b.Template.get_info("failing").build_status == "error"
    assert (
        httpx.delete(f"{e2b_server.url}/templates/failing", headers={"X-API-KEY": e2b_server.key}).status_code
        == 204
    )


def test_an_upload_url_is_good_for_its_own_hash_alone(e2b_server):
    one, other = "1" * 64, "2" * 64
    url = httpx.get(
        f"{e2b_server.url}/templates/any/files/{one}", headers={"X-API-KEY": e2b_server.key}
    ).json()["url"]
    assert httpx.put(url.replace(one, other), content=bytes(1024)).status_code == 401
    assert httpx.put(url, content=bytes(1024)).status_code == 200
