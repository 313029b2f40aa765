"""Agent frameworks on their own E2B backends, with scripted models."""

import asyncio

import smolagents
from agents import RunConfig, Runner
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call


def test_an_openai_agent_works_on_its_files():
    command = {"cmd": "awk '{ s += $1 } END { print \"sum\", s }' numbers", "yield_time_ms": 120_000}
    model = ScriptedModel(
        [[function_call("exec_command", command, call_id="1")], [assistant_message("done")]]
    )
    manifest = Manifest(entries={"numbers": File(content=b"20\n22\n")})
    agent = SandboxAgent(name="adder", model=model, default_manifest=manifest, capabilities=[Shell()])
    sandbox = SandboxRunConfig(
        client=E2BSandboxClient(), options=E2BSandboxClientOptions("e2b", timeout=1800)
    )
    result = asyncio.run(
        Runner.run(agent, "Add.", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
    )
    (output,) = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    assert "sum 42" in output


class Script(smolagents.Model):
    def __init__(self, *cells):
        super().__init__()
        self.cells = iter(cells)

    def generate(self, messages, **options):
        return smolagents.ChatMessage(role="assistant", content=f"<code>{next(self.cells)}</code>")


def test_a_smolagent_keeps_its_variables_between_steps():
    model = Script("import numpy; total = numpy.sum(numbers)", "final_answer(int(total))")
    options = {"timeout": 1800, "request_timeout": 900}
    with smolagents.CodeAgent([], model, executor_type="e2b", executor_kwargs=options) as agent:
        assert agent.run("Add.", additional_args={"numbers": [20, 22]}) == 42
