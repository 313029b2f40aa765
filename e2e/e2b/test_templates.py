"""Builds, tags and volumes."""

import os

import pytest
from e2b import BuildException, SandboxException, Template, Volume, wait_for_file
from helpers import sh

SMALL = {"cpu_count": 1, "memory_mb": 256}


def test_a_build_has_each_kind_of_step_and_reuses_them(create, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/name").write_text("world")

    def build(last):
        lines = []
        template = (
            Template(file_context_path=tmp_path)
            .from_template("base")
            .set_user("builder")
            .set_workdir("/srv/app")
            .set_envs({"GREETING": "hello"})
            .copy("src", "src")
            .run_cmd("echo $GREETING $(cat src/name) >greeting; echo $RANDOM$RANDOM >once; echo logged")
            .run_cmd(f"echo {last} >last")
            .set_start_cmd("echo $GREETING >started; exec sleep 6000", wait_for_file("/srv/app/started"))
        )
        Template.build(
            template, f"app:{last}", on_build_logs=lambda entry: lines.append(entry.message), **SMALL
        )
        return lines

    assert "logged" in build("v1")
    assert "logged" not in build("v2")
    first, second = create("app:v1"), create("app:v2")
    facts = "echo $(whoami) $PWD $(cat greeting last started) $(pgrep -c sleep)"
    assert sh(first, facts) == "builder /srv/app hello world v1 hello 1"
    assert sh(second, "cat once last") == sh(first, "cat once") + "\nv2"

    Template.assign_tags("app:v1", "stable")
    assert sorted(tag.tag for tag in Template.get_tags("app")) == ["stable", "v1", "v2"]
    Template.remove_tags("app", "stable")
    with pytest.raises(SandboxException, match="does not exist"):
        create("app:stable")


def test_a_private_image_is_built_on_and_a_failure_names_its_step():
    login = {"username": os.environ["TEST_USERNAME"], "password": os.environ["TEST_PASSWORD"]}
    template = Template().from_image(os.environ["TEST_IMAGE"], **login).run_cmd("echo $FROM_IMAGE; exit 7")
    lines = []
    with pytest.raises(BuildException, match=r"exit 7"):
        Template.build(template, "broken", on_build_logs=lambda entry: lines.append(entry.message), **SMALL)
    assert "yes" in lines
    assert not Template.exists("broken")


def test_a_volume_is_shared_by_the_api_and_a_sandbox(create):
    volume = Volume.create("data")
    volume.make_dir("/in")
    volume.write_file("/in/a", "from the API", mode=0o644)
    sb = create(volume_mounts={"/data": volume})
    assert sh(sb, "cat /data/in/a; echo from the guest >/data/b") == "from the API"
    sb.kill()
    assert volume.read_file("/b") == "from the guest\n"
    assert {entry.path for entry in volume.list("/", depth=2)} >= {"/b", "/in", "/in/a"}
