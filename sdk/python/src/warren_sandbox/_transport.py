"""Sends a request through a langsmith client, so with its endpoint, key, connections and retries.

langsmith has no public way to do that. This is the only module that uses its private names.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx2
from langsmith.sandbox import AsyncSandboxes, SandboxConnectionError, Sandboxes

from ._errors import foreign_reply, refusal

T = TypeVar("T")


@dataclass(frozen=True)
class Request(Generic[T]):
    """One call of the API, and how to read its reply. None is left out of the query and the body."""

    method: str
    path: str
    parse: Callable[[Any], T]
    body: Mapping[str, Any] | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    # None is the client's own.
    timeout: float | None = None
    # langsmith retries after a gateway's 502 or 504, though the node may have done the work.
    repeatable: bool = True
    # What turns the reply's text into the argument of parse.
    decode: Callable[[str], Any] = json.loads


def send(client: Sandboxes, request: Request[T]) -> T:
    with _reaching_the_node(request):
        response = client._http.request(**_arguments(client, request))
    return _read(request, response.status_code, response.text)


async def asend(client: AsyncSandboxes, request: Request[T]) -> T:
    with _reaching_the_node(request):
        response = await client._http.request(**_arguments(client, request))
    return _read(request, response.status_code, response.text)


def _arguments(client: Sandboxes | AsyncSandboxes, request: Request[T]) -> dict[str, Any]:
    return {
        "method": request.method,
        "url": client._api_root() + request.path,
        "params": _given(request.query),
        "json": None if request.body is None else _given(request.body),
        "timeout": httpx2.USE_CLIENT_DEFAULT if request.timeout is None else request.timeout,
        "extensions": {"langsmith_sandbox_no_retry": not request.repeatable},
    }


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


@contextmanager
def _reaching_the_node(request: Request[T]) -> Iterator[None]:
    try:
        yield
    except httpx2.RequestError as error:
        raise SandboxConnectionError(
            f"{request.method} {request.path} got no answer, and may have had its effect: {error!r}"
        ) from error


def _read(request: Request[T], status: int, text: str) -> T:
    if not 200 <= status < 300:
        raise refusal(status, text)
    try:
        data = None if status == 204 else request.decode(text)
    except ValueError:
        raise foreign_reply(status, text) from None
    return request.parse(data)
