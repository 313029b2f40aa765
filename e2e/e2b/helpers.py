import os
import time

import httpx


def eventually(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def sh(sandbox, command, **options):
    return sandbox.commands.run(command, timeout=600, **options).stdout.strip()


def visit(sandbox, port, **headers):
    """Sends what a browser would, were the host's name in DNS."""
    node = os.environ["E2B_API_URL"].removesuffix("/e2b")
    return httpx.get(node + "/", headers={"Host": sandbox.get_host(port)} | headers, timeout=120)
