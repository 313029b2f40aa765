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

    def test_glob_and_write_as_deep_agents_defines_them(self, sandbox_backend):
        for name in ["a1.txt", "a2.txt", "b1.txt", ".hidden"]:
            assert sandbox_backend.write(f"/defined/{name}", "first").error is None
        for pattern, names in {"a?.txt": ["a1.txt", "a2.txt"], "[b]*": ["b1.txt"], ".*": [".hidden"]}.items():
            found = sandbox_backend.glob(pattern, "/defined").matches
            assert sorted(m["path"] for m in found) == [f"/defined/{name}" for name in names]
        assert sandbox_backend.write("/defined/a1.txt", "second").error is None
        assert sandbox_backend.execute("cat /defined/a1.txt").output == "second"
