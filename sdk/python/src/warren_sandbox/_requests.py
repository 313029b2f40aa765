"""Each operation as a request, which the sync and the async classes both send."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any
from urllib.parse import quote

from langsmith.sandbox import AsyncSandbox, Sandbox, Snapshot

from ._execution import Execution, parse_execution
from ._models import Approval, ApprovalStatus, Evaluation, parse_approval, parse_evaluation
from ._spec import InterpreterSpec
from ._transport import Request

Json = dict[str, Any]
SandboxRef = Sandbox | AsyncSandbox | str

_SANDBOXES = "/api/v2/sandboxes"
_BOXES = f"{_SANDBOXES}/boxes"
_APPROVALS = "/v1/approvals"
_INTERPRETERS = "/v1/interpreters"

# Besides its wait, a script's step may queue for a worker and then run for a minute.
_STEP_SECONDS = 120
# Besides its timeout, code may wait for its sandbox to wake, and for its kernel to start.
_KERNEL_SECONDS = 180


def _path(collection: str, ref: str, *action: str) -> str:
    # These would name another route.
    if ref in ("", ".", ".."):
        raise ValueError(f"{ref!r} is not a name or an id")
    return "/".join([collection, quote(ref, safe=""), *action])


def _id(sandbox: SandboxRef) -> str:
    return sandbox if isinstance(sandbox, str) else sandbox.id or sandbox.name


def _nothing(_: Any) -> None:
    return None


def fork(sandbox: SandboxRef, count: int, timeout: float) -> Request[list[Json]]:
    path = _path(_BOXES, _id(sandbox), "fork")
    return Request("POST", path, itemgetter("items"), {"count": count}, timeout=timeout, repeatable=False)


def pause(sandbox: SandboxRef, timeout: float) -> Request[None]:
    return Request("POST", _path(_BOXES, _id(sandbox), "pause"), _nothing, timeout=timeout)


def capture_memory(sandbox: SandboxRef, name: str, tag: str | None, timeout: float) -> Request[Snapshot]:
    path = _path(_BOXES, _id(sandbox), "snapshot")
    body = {"name": name, "tag": tag, "include_memory": True}
    return Request("POST", path, Snapshot.from_dict, body, timeout=timeout, repeatable=False)


def restore(
    sandbox: SandboxRef, snapshot: Snapshot | str, restore_memory: bool | None, timeout: float
) -> Request[Json]:
    ref = snapshot if isinstance(snapshot, str) else snapshot.id
    body = {"snapshot": ref, "restore_memory": restore_memory}
    return Request("POST", _path(_BOXES, _id(sandbox), "restore"), dict, body, timeout=timeout)


def find_id(sandbox: SandboxRef) -> Request[str]:
    return Request("GET", _path(_BOXES, _id(sandbox)), itemgetter("id"))


def run_code(
    sandbox_id: str, code: str, language: str, env: Mapping[str, str] | None, timeout: int
) -> Request[Execution]:
    if timeout < 1:
        raise ValueError(f"the timeout must be at least 1 second, and is {timeout}")
    path = _path(_SANDBOXES, sandbox_id, "code")
    body = {"code": code, "language": language, "env_vars": env, "timeout_seconds": timeout}
    wait = timeout + _KERNEL_SECONDS
    return Request("POST", path, parse_execution, body, timeout=wait, repeatable=False, decode=str)


def list_approvals(
    status: ApprovalStatus | None, sandbox: SandboxRef | None, interpreter: str | None
) -> Request[list[Approval]]:
    query = {"status": status, "sandbox": sandbox and _id(sandbox), "interpreter": interpreter}
    return Request("GET", _APPROVALS, lambda page: [parse_approval(a) for a in page["items"]], query=query)


def get_approval(approval_id: str) -> Request[Approval]:
    return Request("GET", _path(_APPROVALS, approval_id), parse_approval)


def decide(approval_id: str, decision: str, always: bool) -> Request[Approval]:
    body = {"scope": "always" if always else "once"}
    return Request("POST", _path(_APPROVALS, approval_id, decision), parse_approval, body, repeatable=False)


def delete_approval(approval_id: str) -> Request[None]:
    return Request("DELETE", _path(_APPROVALS, approval_id), _nothing)


def create_interpreter(spec: InterpreterSpec) -> Request[Json]:
    return Request("POST", _INTERPRETERS, dict, spec, timeout=_STEP_SECONDS, repeatable=False)


def get_interpreter(name: str) -> Request[Json]:
    return Request("GET", _path(_INTERPRETERS, name), dict)


def list_interpreters() -> Request[list[Json]]:
    return Request("GET", _INTERPRETERS, itemgetter("items"))


def fork_interpreter(interpreter: str, name: str | None) -> Request[Json]:
    path = _path(_INTERPRETERS, interpreter, "fork")
    return Request("POST", path, dict, {"name": name}, timeout=_STEP_SECONDS, repeatable=False)


def delete_interpreter(interpreter: str) -> Request[None]:
    return Request("DELETE", _path(_INTERPRETERS, interpreter), _nothing, timeout=_STEP_SECONDS)


def declarations(interpreter: str) -> Request[str]:
    return Request("GET", _path(_INTERPRETERS, interpreter, "declarations"), itemgetter("typescript"))


def evaluate(interpreter: str, code: str, wait_seconds: int) -> Request[Evaluation]:
    return _step("POST", interpreter, "eval", wait_seconds, {"code": code}, repeatable=False)


def resume(
    interpreter: str, values: Mapping[str, Any] | None, errors: Mapping[str, str] | None, wait_seconds: int
) -> Request[Evaluation]:
    results = [{"id": call, "value": value} for call, value in (values or {}).items()]
    # The node takes an empty error for success, and str() of many an exception is empty.
    results += [{"id": call, "error": error or "the tool failed"} for call, error in (errors or {}).items()]
    if both := (values or {}).keys() & (errors or {}).keys():
        raise ValueError(f"{min(both)} has both a value and an error")
    return _step("POST", interpreter, "resume", wait_seconds, {"results": results})


def evaluation(interpreter: str, wait_seconds: int) -> Request[Evaluation]:
    return _step("GET", interpreter, "evaluation", wait_seconds)


def cancel(interpreter: str) -> Request[Evaluation]:
    path = _path(_INTERPRETERS, interpreter, "cancel")
    return Request("POST", path, parse_evaluation, timeout=_STEP_SECONDS)


def _step(
    method: str, interpreter: str, action: str, wait: int, body: Json | None = None, repeatable: bool = True
) -> Request[Evaluation]:
    path, query = _path(_INTERPRETERS, interpreter, action), {"wait_seconds": wait}
    return Request(method, path, parse_evaluation, body, query, wait + _STEP_SECONDS, repeatable)
