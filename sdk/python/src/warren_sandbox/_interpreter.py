"""Handles on an interpreter, sync and async."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

from langsmith.sandbox import AsyncSandboxes, ResourceNotFoundError, Sandboxes

from . import _requests
from ._models import Evaluation
from ._transport import asend, send

Client = TypeVar("Client")


class _Handle(Generic[Client]):
    def __init__(self, client: Client, data: Mapping[str, Any]) -> None:
        self._client = client
        self.id: str = data["id"]
        self.name: str = data["name"]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, name={self.name!r})"


class Interpreter(_Handle[Sandboxes]):
    """JavaScript whose variables and open calls the node keeps. A ``with`` block deletes it."""

    def eval(self, code: str, *, wait_seconds: int = 600) -> Evaluation:
        """Run code until it ends, has a call for you to answer, or waits only for approvals."""
        return send(self._client, _requests.evaluate(self.id, code, wait_seconds))

    def resume(
        self,
        values: Mapping[str, Any] | None = None,
        *,
        errors: Mapping[str, str] | None = None,
        wait_seconds: int = 600,
    ) -> Evaluation:
        """Answer pending calls by their ids, and go on as ``eval`` does. It is safe to repeat."""
        return send(self._client, _requests.resume(self.id, values, errors, wait_seconds))

    def evaluation(self, *, wait_seconds: int = 0) -> Evaluation:
        """Get the latest evaluation, after up to ``wait_seconds`` for its end or a pending call."""
        return send(self._client, _requests.evaluation(self.id, wait_seconds))

    def cancel(self) -> Evaluation:
        """End the evaluation that is waiting."""
        return send(self._client, _requests.cancel(self.id))

    def fork(self, *, name: str | None = None) -> Self:
        """Copy it, with its variables and open calls."""
        return type(self)(self._client, send(self._client, _requests.fork_interpreter(self.id, name)))

    def declarations(self) -> str:
        """Get TypeScript for all that a script can call, to put in a prompt."""
        return send(self._client, _requests.declarations(self.id))

    def delete(self) -> None:
        """Delete it. The sandboxes that its scripts made stay."""
        send(self._client, _requests.delete_interpreter(self.id))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ResourceNotFoundError):
            self.delete()


class AsyncInterpreter(_Handle[AsyncSandboxes]):
    """The async form of ``Interpreter``."""

    async def eval(self, code: str, *, wait_seconds: int = 600) -> Evaluation:
        """Run code until it ends, has a call for you to answer, or waits only for approvals."""
        return await asend(self._client, _requests.evaluate(self.id, code, wait_seconds))

    async def resume(
        self,
        values: Mapping[str, Any] | None = None,
        *,
        errors: Mapping[str, str] | None = None,
        wait_seconds: int = 600,
    ) -> Evaluation:
        """Answer pending calls by their ids, and go on as ``eval`` does. It is safe to repeat."""
        return await asend(self._client, _requests.resume(self.id, values, errors, wait_seconds))

    async def evaluation(self, *, wait_seconds: int = 0) -> Evaluation:
        """Get the latest evaluation, after up to ``wait_seconds`` for its end or a pending call."""
        return await asend(self._client, _requests.evaluation(self.id, wait_seconds))

    async def cancel(self) -> Evaluation:
        """End the evaluation that is waiting."""
        return await asend(self._client, _requests.cancel(self.id))

    async def fork(self, *, name: str | None = None) -> Self:
        """Copy it, with its variables and open calls."""
        return type(self)(self._client, await asend(self._client, _requests.fork_interpreter(self.id, name)))

    async def declarations(self) -> str:
        """Get TypeScript for all that a script can call, to put in a prompt."""
        return await asend(self._client, _requests.declarations(self.id))

    async def delete(self) -> None:
        """Delete it. The sandboxes that its scripts made stay."""
        await asend(self._client, _requests.delete_interpreter(self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(ResourceNotFoundError):
            await self.delete()
