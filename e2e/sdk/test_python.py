"""The official Python SDK, unmodified, against a node."""

import os
import random

import httpx
import pytest
from langsmith import Client
from langsmith.sandbox import (
    CommandTimeoutError,
    ResourceNameConflictError,
    ResourceNotFoundError,
    SandboxAuthenticationError,
    SandboxClient,
    SandboxClientError,
    Sandboxes,
    SandboxOperationError,
    ValidationError,
)

GIB = 1 << 30


@pytest.fixture(scope="module")
def client():
    with SandboxClient() as c:
        yield c


# SandboxClient runs commands over a WebSocket, and Sandboxes over server-sent events.
@pytest.fixture(scope="module", params=[SandboxClient, Sandboxes])
def sb(request):
    with request.param().sandbox() as sandbox:
        yield sandbox


def test_run_gives_both_streams_and_the_exit_code(sb):
    result = sb.run("echo out; echo err >&2; exit 3")
    assert (result.stdout, result.stderr, result.exit_code) == ("out\n", "err\n", 3)


def test_run_config_sets_user_directory_and_variables(sb):
    config = {"user": "nobody", "work_dir": "/tmp", "env_vars": {"A": "é"}}
    assert sb.run("id -un; pwd; echo $A", run_config=config).stdout == "nobody\n/tmp\né\n"


def test_large_output_arrives_whole(sb):
    assert sb.run("yes '€uro' | head -n 400000").stdout == "€uro\n" * 400000


def test_invalid_bytes_are_replaced(sb):
    assert sb.run(r"printf 'a\xffb\xe2'").stdout == "a\ufffdb\ufffd"


def test_a_timeout_raises(sb):
    with pytest.raises(CommandTimeoutError):
        sb.run("sleep 600", timeout=1)


@pytest.mark.parametrize("kind", [SandboxClient, Sandboxes])
def test_a_result_or_an_error_names_what_ended_the_command(kind):
    with kind().sandbox(mem_bytes=128 << 20) as small:
        result = small.run("exec tail /dev/zero")
        assert result.exit_code == 137
        assert "ran out of memory" in result.stderr

        with pytest.raises(SandboxOperationError, match="Kernel panic"):
            small.run("sleep 1; echo c >/proc/sysrq-trigger", command_id="crash")
        with pytest.raises(SandboxOperationError, match="Kernel panic"):
            _ = small.reconnect("crash").result

        handle = small.run("sleep 600", wait=False)
        small.stop()
        assert "the sandbox was stopped" in handle.result.stderr


def test_a_background_process_neither_holds_the_exit_nor_dies(sb):
    pid = sb.run("(while :; do echo noise >&2; sleep 0.2; done) & echo $!").stdout.strip()
    assert sb.run(f"sleep 1; kill {pid}").exit_code == 0


def test_stdin_reaches_the_command(sb):
    handle = sb.run("tr a-z A-Z", wait=False, close_input=False)
    handle.send_input("quiet\n")
    handle.close_input()
    assert handle.result.stdout == "QUIET\n"


def test_kill_ends_the_process_group(sb):
    handle = sb.run("sleep 600 & echo $!; wait", wait=False)
    child = next(iter(handle)).data.strip()
    handle.kill()
    assert sb.run(f"while [ -e /proc/{child} ]; do sleep 0.1; done").exit_code == 0


def test_a_finished_command_is_replayed_and_never_run_twice(sb):
    command = "echo ran >>/tmp/runs; echo 0123456789"
    assert sb.run(command, command_id="once").stdout == "0123456789\n"
    assert sb.run(command, command_id="once").stdout == "0123456789\n"
    assert sb.reconnect("once", stdout_offset=7).result.stdout == "789\n"
    assert sb.read("/tmp/runs") == b"ran\n"


def test_files_round_trip_with_ranges(sb):
    data = random.Random(1).randbytes(3 << 20)
    sb.write("/new/parents/blob", data)
    assert sb.read("/new/parents/blob") == data
    assert sb.read_range("/new/parents/blob", start=300000, end=300009).content == data[300000:300010]
    assert sb.read_range("/new/parents/blob", suffix_bytes=5).content == data[-5:]
    stat = sb.stat("/new/parents/blob")
    assert stat.size_bytes == len(data)
    assert sb.read_range("/new/parents/blob", start=0, if_none_match=stat.etag).unchanged
    sb.write("/new/parents/blob", b"changed")
    assert sb.read_range("/new/parents/blob", start=2, if_range=stat.etag).content == b"changed"


def test_file_errors_have_their_types(sb):
    with pytest.raises(ResourceNotFoundError):
        sb.read("/absent")
    with pytest.raises(SandboxOperationError, match="is a directory"):
        sb.read("/etc")


def test_glob_and_grep(sb):
    sb.write("/tree/a.py", "x = 1\nneedle.*\n")
    sb.write("/tree/deep/b.py", "needle.* again\n")
    sb.write("/tree/deep/c.txt", "needle.*\n")
    assert [m.path for m in sb.glob("**/*.py", "/tree").matches] == ["/tree/a.py", "/tree/deep/b.py"]
    assert [(m.path, m.is_dir) for m in sb.ls("/tree").matches] == [
        ("/tree/a.py", False),
        ("/tree/deep", True),
    ]
    found = sb.grep("needle.*", "/tree", glob="*.py")
    assert [(m.path, m.line) for m in found.matches] == [("/tree/a.py", 2), ("/tree/deep/b.py", 1)]
    assert sb.grep("needle", "/tree", limit=2).truncated


def test_a_pty_is_a_terminal(client):
    with client.sandbox() as sb:
        handle = sb.run("tty; read -r line; echo got $line >&2", pty=True, wait=False)
        handle.send_input("this\n")
        assert "/dev/pts/" in handle.result.stdout
        assert "got this" in handle.result.stdout


def test_life_cycle(client):
    with client.sandbox(name="first") as other:
        sb = client.create_sandbox(name="second", labels={"team": "a"}, wait_for_ready=False)
        assert sb.status == "provisioning"
        sb = client.wait_for_sandbox("second")
        assert {s.name for s in client.list_sandboxes()} >= {"first", "second"}
        with pytest.raises(ResourceNameConflictError):
            client.update_sandbox("second", new_name=other.name)
    sb.write("/kept", "across a stop")
    assert client.update_sandbox("second", new_name="third", idle_ttl_seconds=120).idle_ttl_seconds == 120
    client.stop_sandbox("third")
    assert client.get_sandbox_status("third").status == "stopped"
    assert client.start_sandbox("third").status == "ready"
    assert sb.run("cat /kept").stdout == "across a stop"
    client.delete_sandbox("third")
    with pytest.raises(ResourceNotFoundError):
        client.get_sandbox("third")


def test_a_snapshot_from_a_private_registry(client):
    login = {"username": os.environ["TEST_USERNAME"], "password": os.environ["TEST_PASSWORD"]}
    registry = client.registries.create(name="work", url=os.environ["TEST_REGISTRY"], **login)
    snapshot = client.create_snapshot(
        "team/tool", os.environ["TEST_IMAGE"], GIB, tag="v1", registry_id=registry.id, timeout=600
    )
    assert [(t.tag, t.snapshot_id) for t in client.list_snapshot_tags("team/tool")] == [("v1", snapshot.id)]
    assert client.get_snapshot("team/tool:v1").id == snapshot.id
    assert [s.id for s in client.list_snapshots(name_contains="TOOL")] == [snapshot.id]
    with client.sandbox(snapshot="team/tool:v1") as sb:
        assert sb.run("echo $FROM_IMAGE").stdout == "yes\n"
        with pytest.raises(SandboxClientError, match="in use"):
            client.delete_snapshot(snapshot.id)
    client.delete_snapshot(snapshot.id)
    client.registries.delete("work")


async def test_the_main_clients_async_resource():
    sandboxes = Client(auto_batch_tracing=False).sandboxes
    async with await sandboxes.sandbox() as sb:
        assert (await sb.run("echo async")).stdout == "async\n"
        assert sb.id in [box.id async for box in sandboxes.boxes.list(page_size=1)]


def test_the_main_client_has_no_create_sandbox_as_the_docs_say():
    assert not hasattr(Client, "create_sandbox")


def test_refusals_name_the_cause(client):
    with pytest.raises(SandboxAuthenticationError):
        SandboxClient(api_key="wrong").list_sandboxes()
    with pytest.raises(ValidationError, match="too big for the node"):
        client.create_sandbox(mem_bytes=1 << 50)
    with pytest.raises(ValidationError, match="access_delegation is not supported"):
        client.create_sandbox(access_delegation={"mode": "EXPLICIT", "permissions": ["runs:read"]})


def test_a_captured_snapshot_starts_sandboxes_by_name(client):
    with client.sandbox() as source:
        source.write("/srv/state", "captured")
        snapshot = client.capture_snapshot(source.name, "from-python", tag="v1")
        assert (snapshot.status, snapshot.source_sandbox_id) == ("ready", source.id)
    with client.sandbox(snapshot_name="from-python:v1", timeout=300) as clone:
        assert clone.read("/srv/state") == b"captured"
    client.delete_snapshot(snapshot.id)


def test_a_stop_can_keep_the_processes(client):
    sandbox = client.create_sandbox(preserve_memory_on_stop=True)
    assert sandbox.preserve_memory_on_stop
    pid = sandbox.run("sleep 1000 >/dev/null 2>&1 & echo $!").stdout
    sandbox.stop()
    assert client.get_sandbox_status(sandbox.name).status == "stopped"
    sandbox.start()
    assert sandbox.run("pgrep sleep").stdout == pid
    sandbox.delete()


def test_a_server_is_reached_by_service_url_tunnel_and_link(client):
    with client.sandbox() as sandbox:
        sandbox.write("/srv/page.txt", "served")
        sandbox.run(
            "python3 -m http.server -b 127.0.0.1 -d /srv 8000 &>/dev/null &"
            " until curl -s 127.0.0.1:8000; do sleep 0.2; done"
        )
        service = sandbox.service(port=8000)
        assert service.get("/page.txt").text == "served"
        assert httpx.get(service.service_url).status_code == 401
        with sandbox.tunnel(remote_port=8000, local_port=0) as tunnel:
            for _ in range(3):
                assert httpx.get(f"http://127.0.0.1:{tunnel.local_port}/page.txt").text == "served"
        link = sandbox.generate_download_url("/srv/page.txt", expires_in_seconds=60)
        assert httpx.get(link.download_url).text == "served"
