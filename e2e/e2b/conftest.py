"""These tests need a node: e2e/e2b_test.go starts one and runs them."""

import os

import pytest


def pytest_configure():
    # Without them the SDKs would turn to E2B's hosted service.
    for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"):
        if not os.environ.get(name):
            raise pytest.UsageError(f"set {name}, as `warren env` prints it")


@pytest.fixture
def create():
    from e2b import Sandbox

    made = []

    def create(*args, **options):
        made.append(Sandbox.create(*args, **{"timeout": 1800, "request_timeout": 600} | options))
        return made[-1]

    yield create
    for sandbox in made:
        sandbox.kill()
