"""The node's replies that langsmith has no class for."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

ApprovalStatus = Literal["pending", "approved", "denied"]


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A sandbox's request to leave its allow list, or an interpreter's to make a call.

    Untrusted code wrote ``host``, ``method``, ``url`` and ``body``: escape them before showing them.
    A field that doesn't apply is None. Times are RFC 3339 text, as in langsmith's objects.
    """

    id: str
    status: ApprovalStatus
    user: str
    protocol: str
    created_at: str
    scope: Literal["once", "always"] | None = None
    used: bool = False
    sandbox_id: str | None = None
    sandbox_name: str | None = None
    interpreter_id: str | None = None
    interpreter_name: str | None = None
    tool: str | None = None
    host: str | None = None
    port: int | None = None
    method: str | None = None
    url: str | None = None
    body: str | None = None
    body_bytes: int | None = None
    expires_at: str | None = None
    decided_at: str | None = None
    decided_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A script's call of a tool. ``approval_id`` is set while it is held."""

    id: str
    name: str
    args: Any = None
    approval_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class ScriptError:
    """Why an evaluation failed. It is a value, and is never raised."""

    kind: str
    message: str
    name: str | None = None
    line: int | None = None
    column: int | None = None
    stack: str | None = None


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How far a script has got.

    While it waits, ``pending`` has the calls that are yours to answer, ``held`` those that
    a person must decide on, and ``running`` those that the node is making.
    """

    status: Literal["done", "waiting", "failed"]
    result: Any = None
    console: str = ""
    error: ScriptError | None = None
    pending: list[ToolCall] = field(default_factory=list)
    held: list[ToolCall] = field(default_factory=list)
    running: list[ToolCall] = field(default_factory=list)


Model = TypeVar("Model", Approval, ToolCall, ScriptError, Evaluation)


def _build(model: type[Model], data: dict[str, Any]) -> Model:
    # A newer node may send more fields.
    return model(**{f.name: data[f.name] for f in fields(model) if f.name in data})


def parse_approval(data: dict[str, Any]) -> Approval:
    # The node sends "" or 0 for some of the fields that don't apply.
    return _build(Approval, {key: value for key, value in data.items() if value})


def parse_evaluation(data: dict[str, Any]) -> Evaluation:
    calls = {
        state: [_build(ToolCall, call) for call in data.get(state) or ()]
        for state in ("pending", "held", "running")
    }
    error = _build(ScriptError, data["error"]) if data.get("error") else None
    return _build(Evaluation, {**data, **calls, "error": error})
