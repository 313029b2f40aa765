"""Interpreters, with the real engine."""

import pytest
from langsmith.sandbox import ResourceNotFoundError, SandboxClientError, ValidationError

ASK = {
    "name": "ask",
    "description": "Asks a question.",
    "input_schema": {"type": "object", "required": ["q"]},
}


@pytest.fixture
async def js(warren):
    async with await warren.create_interpreter(tools=[ASK]) as interpreter:
        yield interpreter


async def test_variables_last_and_a_fork_has_its_own(js):
    first = await js.eval("let n = 6; console.log('é'); n * 7")
    assert (first.status, first.result, first.console, first.error) == ("done", 42, "é\n", None)
    async with await js.fork(name="copy") as copy:
        assert (copy.name, (await copy.eval("n -= 6")).result) == ("copy", 0)
    assert (await js.eval("n")).result == 6


async def test_calls_are_answered_with_values_and_errors_by_any_client(js, connect):
    waiting = await js.eval("await Promise.all([1, 2, 3, 4].map(q => tools.ask({q}).catch(e => e.message)))")
    assert [(call.name, call.args) for call in waiting.pending] == [("ask", {"q": q}) for q in (1, 2, 3, 4)]
    a, b, c, d = (call.id for call in waiting.pending)
    assert [call.id for call in (await js.resume({a: None}, errors={b: "no"})).pending] == [c, d]
    with pytest.raises(ValueError, match="both a value and an error"):
        await js.resume({c: 1}, errors={c: "no"})

    async with connect() as other:
        same = await other.get_interpreter(js.name)
        done = await same.resume({a: "again", c: {"k": None}}, errors={d: ""})
    assert done.result == [None, "no", {"k": None}, "the tool failed"]
    assert await js.evaluation() == done


async def test_a_failed_script_is_a_value(js):
    failed = await js.eval("1;\nthrow new RangeError('too far')")
    error = failed.error
    assert failed.status == "failed"
    assert (error.kind, error.name, error.message, error.line) == ("exception", "RangeError", "too far", 2)


async def test_a_waiting_script_keeps_others_out_until_it_is_cancelled(js):
    await js.eval("await tools.ask({q: 1})")
    with pytest.raises(SandboxClientError, match="still waits"):
        await js.eval("1")
    assert (await js.cancel()).error.kind == "cancelled"
    assert (await js.eval("1")).result == 1


async def test_declarations_describe_the_tools(js):
    assert "Asks a question." in await js.declarations()


async def test_settings_reach_the_node(warren):
    async with await warren.create_interpreter(limits={"running_seconds": 0.05}) as js:
        assert (await js.eval("for (;;);")).error.kind == "time_limit"
    with pytest.raises(ValidationError, match="tols"):
        await warren.create_interpreter(tols=[ASK])


async def test_a_with_block_deletes_it_unless_it_is_gone(warren):
    async with await warren.create_interpreter(name="brief") as js:
        assert [i.id for i in await warren.list_interpreters()] == [js.id]
    with pytest.raises(ResourceNotFoundError, match="brief"):
        await warren.get_interpreter("brief")
    async with await warren.create_interpreter() as js:
        await js.delete()
        assert await warren.list_interpreters() == []
