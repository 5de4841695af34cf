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
    built = e2b.Template.build(template, "greeter", on_build_logs=logs.append, **OPTIONS)
    assert any("cp greeting copy" in entry.message for entry in logs)
    assert e2b.Template.exists("greeter")
    assert not e2b.Template.exists("stranger")

    e2b.Template.assign_tags("greeter:default", "stable")
    assert {(tag.tag, tag.build_id) for tag in e2b.Template.get_tags("greeter")} == {
        ("default", built.build_id),
        ("stable", built.build_id),
    }
    box = new_e2b_sandbox("greeter:stable")
    assert (
        box.commands.run("cat copy; pwd; pgrep -c -x sleep; [[ $WHERE == *:/bin* ]]").stdout
        == "hello/srv/app\n1\n"
    )

    assert box.commands.run("find code -type f | sort").stdout == "code/a.py\ncode/deep/b.py\n"

    e2b.Template.remove_tags("greeter", "stable")
    headers = {"X-API-KEY": e2b_server.key}
    assert "greeter" in [
        each["templateID"] for each in httpx.get(f"{e2b_server.url}/templates", headers=headers).json()
    ]
    assert httpx.delete(f"{e2b_server.url}/templates/greeter", headers=headers).status_code == 204
    assert not e2b.Template.exists("greeter")


@pytest.mark.slow
def test_a_failed_step_is_named(e2b_server):
    template = e2b.Template().from_template("base").run_cmd("true").run_cmd("exit 7")
    with pytest.raises(e2b.BuildException, match=r"^step 2: RUN exit 7: .* 7"):
        e2b.Template.build(template, "failing", **OPTIONS)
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
