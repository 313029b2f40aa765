"""The settings of a new interpreter, named as in the API."""

from collections.abc import Mapping, Sequence
from typing import Any, Required, TypedDict


class Tool(TypedDict, total=False):
    """A function that a script calls as ``tools.NAME(args)``, and that you answer."""

    name: Required[str]
    description: str
    input_schema: Mapping[str, Any]
    output_schema: Mapping[str, Any]
    needs_approval: bool


class FetchCapability(TypedDict, total=False):
    needs_approval: bool


class SandboxCapability(TypedDict, total=False):
    needs_approval: bool
    max_sandboxes: int
    snapshots: Sequence[str]
    sandboxes: Sequence[str]
    vcpus: int
    mem_bytes: int


class Capabilities(TypedDict, total=False):
    fetch: FetchCapability
    sandbox: SandboxCapability


class Limits(TypedDict, total=False):
    mem_bytes: int
    running_seconds: float
    calls: int
    calls_in_flight: int
    output_bytes: int


class InterpreterSpec(TypedDict, total=False):
    name: str
    tools: Sequence[Tool]
    capabilities: Capabilities
    proxy_config: Mapping[str, Any]
    limits: Limits
    delete_after_idle_seconds: int
