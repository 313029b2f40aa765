"""These tests need a node: e2e/python_sdk_test.go starts one and runs them."""

import os

import pytest

from either import Either
from warren_sandbox import AsyncWarren, Warren


def pytest_configure():
    # Without it langsmith would turn to its hosted service.
    if not os.environ.get("LANGSMITH_ENDPOINT"):
        raise pytest.UsageError("set LANGSMITH_ENDPOINT and LANGSMITH_API_KEY to those of a node")


@pytest.fixture(params=[Warren, AsyncWarren])
def connect(request):
    return lambda **options: Either(request.param(**options))


@pytest.fixture
async def warren(connect):
    async with connect() as client:
        yield client
