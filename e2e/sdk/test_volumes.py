"""Volumes through the official Python SDK, unmodified."""

import os
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from langsmith import Client
from langsmith.sandbox import Sandboxes

READERS = 10


def act(sandbox, action):
    """The SDK has no call to fork or pause."""
    reply = httpx.post(
        f"{os.environ['LANGSMITH_ENDPOINT']}/api/v2/sandboxes/boxes/{sandbox.name}/{action}",
        json={},
        headers={"X-Api-Key": os.environ["LANGSMITH_API_KEY"]},
        timeout=1200,
    )
    return reply.raise_for_status()


def run(sandbox, line):
    result = sandbox.run(line, timeout=1200)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_one_writes_and_ten_read():
    api = Sandboxes(client=Client())

    def attach(read_only):
        volumes = [{"volume": "dataset", "mount_path": "/data", "read_only": read_only}]
        return api.get_sandbox(api.boxes.create(volumes=volumes, timeout=1200).name)

    volume = api.volumes.create(name="dataset", size_bytes=1, labels={"team": "a"})
    assert (volume.status, volume.size_bytes) == ("ready", 1 << 30)
    assert api.volumes.update("dataset", description="numbers").description == "numbers"

    writer = attach(read_only=False)
    written = run(writer, "head -c 4M /dev/urandom > /data/file && sha256sum /data/file")
    with pytest.raises(Exception, match=writer.name):
        attach(read_only=False)
    with pytest.raises(Exception, match=writer.name):
        api.volumes.delete("dataset")
    api.boxes.delete(writer.name)

    def read(sandbox):
        return run(sandbox, "sha256sum /data/file")

    readers = [attach(read_only=True) for _ in range(READERS)]
    with ThreadPoolExecutor(READERS + 1) as pool:
        assert list(pool.map(read, readers)) == [written] * READERS
        assert len(api.volumes.retrieve(volume.id).attachments) == READERS
        readers.append(api.get_sandbox(act(readers[0], "fork").json()["items"][0]["name"]))
        act(readers[1], "pause")
        for reader in readers[0], readers[1], readers[-1]:
            run(reader, "echo 3 > /proc/sys/vm/drop_caches")
        assert list(pool.map(read, readers)) == [written] * len(readers)

    assert api.volumes.clone("dataset", name="copy").source_volume_id == volume.id
    for reader in readers:
        api.boxes.delete(reader.name)
    api.volumes.delete("dataset")
    assert [v.name for v in api.volumes.list()] == ["copy"]
    api.volumes.delete("copy")
