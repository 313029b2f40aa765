"""The official Python SDK, unmodified, against three nodes."""

import os
import signal

import httpx
from langsmith.sandbox import SandboxClient

SERVE = (
    "echo served > /srv/page.txt; python3 -m http.server -b 127.0.0.1 -d /srv 8000 &>/dev/null &"
    " until curl -s 127.0.0.1:8000; do sleep 0.2; done"
)


def create_on(endpoint, node):
    """The SDK has no argument for a node."""
    reply = httpx.post(
        f"{endpoint}/api/v2/sandboxes/boxes",
        json={"node": node},
        headers={"X-Api-Key": os.environ["LANGSMITH_API_KEY"]},
        timeout=300,
    )
    return reply.raise_for_status().json()["name"]


def test_any_node():
    a, b, c = (SandboxClient(api_endpoint=os.environ[f"TEST_{n}"] + "/v2/sandboxes") for n in "ABC")
    # Whichever node owns it, two of the three relay.
    with a.sandbox() as made:
        assert b.get_sandbox(made.name).run(SERVE).exit_code == 0
        for client, node in ((c, "C"), (b, "B"), (a, "A")):
            sandbox = client.get_sandbox(made.name)
            service = sandbox.service(port=8000)
            assert service.service_url.startswith(os.environ[f"TEST_{node}"])
            assert service.get("/page.txt").text == "served\n"
            assert httpx.get(service.service_url).status_code == 401
            content = os.urandom(300_000)
            sandbox.write("/tmp/file", content)
            assert sandbox.read("/tmp/file") == content
            assert httpx.get(sandbox.generate_download_url("/tmp/file").download_url).content == content
            assert sandbox.run(f"echo {node}").stdout == node + "\n"
            with sandbox.tunnel(remote_port=8000, local_port=18000 + ord(node)) as tunnel:
                assert httpx.get(f"http://127.0.0.1:{tunnel.local_port}/page.txt").text == "served\n"


def test_behind_a_balancer():
    client = SandboxClient()
    with client.sandbox() as anywhere:
        assert anywhere.run("echo placed").stdout == "placed\n"

    # The balancer sends nothing to node a, so every request is relayed.
    sandbox = client.get_sandbox(create_on(os.environ["LANGSMITH_ENDPOINT"], "a"))
    assert sandbox.run(SERVE).exit_code == 0
    service = sandbox.service(port=8000)
    assert service.service_url.startswith("https://")
    assert service.get("/page.txt").text == "served\n"

    handle = sandbox.run("for i in $(seq 30); do echo $i; sleep 0.2; done", wait=False, timeout=300)
    output = ""
    for chunk in handle:
        if not output:
            os.kill(int(os.environ["TEST_RELAY_PID"]), signal.SIGKILL)
        output += chunk.data
    assert output.split() == [str(i) for i in range(1, 31)]
    assert handle.result.exit_code == 0
    assert service.get("/page.txt").text == "served\n"
