"""The side of quickjs-rs in the comparison. Each line in is a trial, and each line out is how it went."""

import asyncio
import json
import sys
from time import perf_counter_ns

from quickjs_rs import Context, Runtime, Snapshot

TIMEOUT = 60.0


def double(n: int) -> int:
    return 2 * n


def context(runtime: Runtime) -> Context:
    made: Context = runtime.new_context(timeout=TIMEOUT)
    return made


async def take(runtime: Runtime, kind: str, setup: str, code: str) -> tuple[object, int]:
    """Returns the code's value, and how many nanoseconds the trial took."""
    began = perf_counter_ns()
    with context(runtime) as ctx:
        if kind == "start":
            return ctx.eval(code), perf_counter_ns() - began
        if kind == "calls":
            # A function that isn't async is the quicker of its two kinds.
            ctx.register("double", double)
            ctx.eval("globalThis.tools = {double}; 0")
        if setup:
            ctx.eval(setup)
        began = perf_counter_ns()
        if kind == "calls":
            return await ctx.eval_async(code), perf_counter_ns() - began
        if kind == "run":
            return ctx.eval(code), perf_counter_ns() - began
        state = ctx.create_snapshot().to_bytes()
        with context(runtime) as restored:
            runtime.restore_snapshot(Snapshot.from_bytes(state), restored)
            return restored.eval(code), perf_counter_ns() - began


async def main() -> None:
    with Runtime() as runtime:
        for line in sys.stdin:
            value, took = await take(runtime, **json.loads(line))
            print(json.dumps({"value": value, "took": took}), flush=True)


asyncio.run(main())
