"""Approvals of an interpreter's calls and of a sandbox's requests. TEST_SITE is a host that answers."""

import asyncio
import os

import pytest
from langsmith.sandbox import ResourceNotFoundError, SandboxAuthenticationError

from either import Either
from warren_sandbox import AsyncWarren

PAY = "await tools.pay({sum: 5})"


@pytest.fixture
async def js(warren):
    async with await warren.create_interpreter(
        tools=[{"name": "pay", "needs_approval": True}]
    ) as interpreter:
        yield interpreter


async def test_a_call_is_held_until_it_is_approved(warren, js):
    waiting = await js.eval(PAY)
    [approval] = await warren.list_approvals(interpreter=js.name, status="pending")
    assert (waiting.pending, [call.approval_id for call in waiting.held]) == ([], [approval.id])
    assert (approval.tool, approval.body, approval.interpreter_id) == ("pay", '{"sum":5}', js.id)
    assert (approval.sandbox_id, approval.port, approval.scope) == (None, None, None)
    assert await warren.get_approval(approval.id) == approval
    assert await warren.list_approvals(interpreter=js.id, status="denied") == []

    decided = await warren.approve(approval.id)
    assert (decided.status, decided.scope) == ("approved", "once")
    assert [call.args for call in (await js.evaluation(wait_seconds=60)).pending] == [{"sum": 5}]


async def test_a_decision_for_good_stands_until_it_is_deleted(warren, js):
    [call] = (await js.eval(PAY)).held
    await warren.deny(call.approval_id, always=True)
    assert (await js.evaluation(wait_seconds=60)).error.kind == "denied"
    assert (await js.eval(PAY)).error.kind == "denied"

    await warren.delete_approval(call.approval_id)
    with pytest.raises(ResourceNotFoundError):
        await warren.get_approval(call.approval_id)
    assert len((await js.eval(PAY)).held) == 1


async def test_an_agents_key_cannot_decide(connect, js):
    [call] = (await js.eval(PAY)).held
    async with connect(api_key=os.environ["TEST_AGENT_KEY"]) as agent:
        assert (await agent.get_approval(call.approval_id)).status == "pending"
        with pytest.raises(SandboxAuthenticationError, match="approv"):
            await agent.approve(call.approval_id)


# Machines are slow under emulation, and the tests above have both clients decide.
@pytest.mark.parametrize("connect", [AsyncWarren], indirect=True)
async def test_a_sandboxs_request_leaves_once_it_is_approved(warren, js):
    await js.eval(PAY)  # An approval that the filter must leave out.
    url = f"http://{os.environ['TEST_SITE']}/post"
    async with Either(await warren.sandbox(proxy_config={"approvals": True})) as sandbox:
        await sandbox.run(f"curl -sS -d hello -o /tmp/reply {url} >/dev/null 2>&1 &")
        async with asyncio.timeout(60):
            while not (asked := await warren.list_approvals(sandbox=sandbox.real)):
                await asyncio.sleep(0.05)
        assert [(a.method, a.url, a.port, a.body) for a in asked] == [("POST", url, 80, "hello")]
        assert (await warren.approve(asked[0].id, always=True)).scope == "always"
        reply = await sandbox.run("until [ -s /tmp/reply ]; do sleep .1; done; cat /tmp/reply")
        assert reply.stdout.startswith("site over")
