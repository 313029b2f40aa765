"""LangChain's standard sandbox suite, through Deep Agents' LangSmith backend."""

import pytest
from deepagents.backends import LangSmithSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests
from langsmith.sandbox import SandboxClient


class TestWarren(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with SandboxClient().sandbox() as sb:
            yield LangSmithSandbox(sb)
