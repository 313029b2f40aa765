"""Failures: the node's own, and from a server on loopback those that a sound node doesn't give."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langsmith.sandbox import (
    QuotaExceededError,
    ResourceCreationError,
    ResourceNotFoundError,
    SandboxAPIError,
    SandboxAuthenticationError,
    SandboxConnectionError,
)


class Replies(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        if self.server.reply:
            status, text = self.server.reply
            self.wfile.write(f"HTTP/1.0 {status} Status\r\n\r\n{text}".encode())


@pytest.fixture
def gateway():
    with HTTPServer(("127.0.0.1", 0), Replies) as server:
        server.paths, server.reply = [], None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
async def behind(connect, gateway):
    async with connect(
        api_endpoint=f"http://127.0.0.1:{gateway.server_port}/warren/api/v2/sandboxes"
    ) as client:
        yield client


def detail(kind):
    return json.dumps({"detail": {"error": kind, "message": "the cause"}})


async def test_a_wrong_key_is_refused(connect):
    async with connect(api_key="wrong") as client:
        with pytest.raises(SandboxAuthenticationError, match="key"):
            await client.list_approvals()


async def test_a_name_stays_one_segment_of_the_path(warren):
    with pytest.raises(ResourceNotFoundError, match=r"no\?such#box"):
        await warren.pause("no?such#box")
    for name in ("", ".."):
        with pytest.raises(ValueError, match="not a name"):
            await warren.get_interpreter(name)


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ((422, detail("BootFailed")), ResourceCreationError, "the cause"),
        ((429, detail("QuotaExceeded")), QuotaExceededError, "the cause"),
        ((504, "<h1>Gateway Timeout"), SandboxAPIError, "504.*Gateway Timeout"),
        ((200, "<h1>Sign in"), SandboxAPIError, "not a Warren node's.*Sign in"),
        (None, SandboxConnectionError, "may have had its effect"),
    ],
)
async def test_a_failed_fork_names_the_cause_and_is_not_sent_again(behind, gateway, reply, error, message):
    gateway.reply = reply
    with pytest.raises(error, match=message):
        await behind.fork("box")
    assert gateway.paths == ["/warren/api/v2/sandboxes/boxes/box/fork"]
