"""The official Python SDK's Dockerfile builds, which run BuildKit and Docker in a default sandbox."""

import os

import pytest
from langsmith.sandbox import ResourceCreationError, SandboxClient


def test_a_dockerfile_with_two_stages_becomes_a_snapshot(tmp_path):
    (tmp_path / "note").write_text("copied\n")
    (tmp_path / "Dockerfile").write_text(f"""
FROM {os.environ["TEST_IMAGE"]} AS first
ARG WORD
RUN echo $WORD >/word
FROM {os.environ["TEST_IMAGE"]}
COPY --from=first /word /srv/
COPY note /srv/
WORKDIR /srv
ENV FROM_IMAGE=yes
""")
    log = []
    with SandboxClient() as client:
        snapshot = client.create_snapshot_from_dockerfile(
            "built",
            "Dockerfile",
            context=tmp_path,
            build_args={"WORD": "made"},
            on_build_log=log.append,
            timeout=900,
        )
        assert snapshot.status == "ready"
        assert "COPY note" in "".join(log)
        assert client.list_sandboxes() == []
        with client.sandbox(snapshot_id=snapshot.id, timeout=300) as sandbox:
            assert sandbox.run("cat word note; echo $FROM_IMAGE").stdout == "made\ncopied\nyes\n"


def test_an_image_that_docker_lacks_fails_with_its_name():
    with (
        SandboxClient() as client,
        client.sandbox(timeout=300) as sandbox,
        pytest.raises(ResourceCreationError, match="docker save absent:1"),
    ):
        client.capture_snapshot(sandbox.name, "none", docker_image="absent:1", timeout=300)
