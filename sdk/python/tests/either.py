"""Lets one test serve the sync and the async classes."""

import inspect

from warren_sandbox import AsyncInterpreter, Interpreter


class Either:
    """Makes a sync or an async object's methods awaitable."""

    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        attribute = getattr(self.real, name)
        if not callable(attribute):
            return attribute

        async def call(*args, **kwargs):
            result = attribute(*args, **kwargs)
            assert inspect.isawaitable(result) == self.is_async
            result = await result if self.is_async else result
            return Either(result) if isinstance(result, Interpreter | AsyncInterpreter) else result

        return call

    @property
    def is_async(self):
        return type(self.real).__name__.startswith("Async")

    async def __aenter__(self):
        return Either(await self.real.__aenter__() if self.is_async else self.real.__enter__())

    async def __aexit__(self, *error):
        return await self.real.__aexit__(*error) if self.is_async else self.real.__exit__(*error)
