"""These tests need a node: e2e/e2b_test.go starts one and runs them."""

import os

import pytest
from e2b import Sandbox


def pytest_configure():
    # Without them the SDKs would turn to E2B's hosted service.
    urls = [os.environ.get(f"E2B_{name}_URL") for name in ("API", "SANDBOX", "VOLUME_API")]
    if not all(urls) and not os.environ.get("E2B_DOMAIN"):
        raise pytest.UsageError("set the variables that `warren env` prints, or E2B_DOMAIN")


@pytest.fixture
def create():
    made = []

    def create(*args, **options):
        made.append(Sandbox.create(*args, **{"timeout": 1800, "request_timeout": 600} | options))
        return made[-1]

    yield create
    for sandbox in made:
        sandbox.kill()
