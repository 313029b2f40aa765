"""Asks a model for N solutions, tests each in its own fork of one sandbox, and prints the best."""

import asyncio
from contextlib import AsyncExitStack

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langsmith.sandbox import AsyncSandbox, CommandTimeoutError

import chat
from warren_sandbox import AsyncWarren

TASK = """Write a Python function seconds(text) that turns a duration like "1h30m" into an int.
The units are h, m and s. Return None if the text is not a duration."""
CASES = {"45s": 45, "2m": 120, "1h30m": 5400, "1h1m1s": 3661, "": None, "5 apples": None}
CHECK = f"""\
from solution import seconds

for text, wanted in {CASES!r}.items():
    try:
        print("pass" if seconds(text) == wanted else "fail")
    except Exception:
        print("fail")
"""


async def attempt(model: BaseChatModel, fork: AsyncSandbox, number: int) -> tuple[int, str]:
    reply = await model.ainvoke(f"{TASK}\nThis is attempt {number}: pick an approach of your own.")
    code = chat.code_in(reply.text)
    await fork.write("/srv/solution.py", code)
    try:
        result = await fork.run("python3 /srv/check.py", timeout=60)
    except CommandTimeoutError:
        return 0, code
    return result.stdout.splitlines().count("pass"), code


async def main() -> None:
    parser = chat.parser(__doc__)
    parser.add_argument("-n", type=int, default=4, help="how many solutions to try")
    args = parser.parse_args()
    model = init_chat_model(args.model)

    async with AsyncWarren() as warren, await warren.sandbox() as base, AsyncExitStack() as cleanup:
        # Whatever is set up here, such as a checkout, its packages or a running database, is done once.
        await base.write("/srv/check.py", CHECK)
        forks = [await cleanup.enter_async_context(fork) for fork in await warren.fork(base, args.n)]
        tried = await asyncio.gather(*(attempt(model, fork, i) for i, fork in enumerate(forks, 1)))

    for number, (passed, _) in enumerate(tried, 1):
        print(f"# attempt {number}: {passed} of {len(CASES)}")
    print(max(tried, key=lambda outcome: outcome[0])[1])


if __name__ == "__main__":
    asyncio.run(main())
