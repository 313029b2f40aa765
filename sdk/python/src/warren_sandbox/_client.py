"""The sync client."""

from collections.abc import Mapping
from typing import Unpack

from langsmith.sandbox import Sandbox, Sandboxes, Snapshot

from . import _requests
from ._execution import Execution
from ._interpreter import Interpreter
from ._models import Approval, ApprovalStatus
from ._requests import SandboxRef
from ._spec import InterpreterSpec
from ._transport import send


class Warren(Sandboxes):
    """langsmith's ``Sandboxes``, with the same arguments and methods, and Warren's operations too.

    A sandbox or a snapshot can be given as langsmith's object, as its name or as its id.
    """

    def fork(self, sandbox: SandboxRef, count: int = 1, *, timeout: float = 600) -> list[Sandbox]:
        """Clone a running or paused sandbox, with its processes. A ``with`` block deletes a clone."""
        clones = send(self, _requests.fork(sandbox, count, timeout))
        return [Sandbox.from_dict(clone, client=self, auto_delete=True) for clone in clones]

    def pause(self, sandbox: SandboxRef, *, timeout: float = 600) -> None:
        """Save a sandbox's memory and free its machine. The next command or file request resumes it."""
        send(self, _requests.pause(sandbox, timeout))

    def capture_memory(
        self, sandbox: SandboxRef, name: str, *, tag: str | None = None, timeout: int = 600
    ) -> Snapshot:
        """Make a snapshot of a sandbox's disk and running processes, and wait until it is ready."""
        snapshot = send(self, _requests.capture_memory(sandbox, name, tag, timeout))
        return self.wait_for_snapshot(snapshot.id, timeout=timeout)

    def restore(
        self,
        sandbox: SandboxRef,
        snapshot: Snapshot | str,
        *,
        restore_memory: bool | None = None,
        timeout: float = 600,
    ) -> Sandbox:
        """Roll a sandbox back in place. With ``restore_memory=False`` it boots from the snapshot's disk."""
        restored = send(self, _requests.restore(sandbox, snapshot, restore_memory, timeout))
        return Sandbox.from_dict(restored, client=self, auto_delete=False)

    def run_code(
        self,
        sandbox: SandboxRef,
        code: str,
        *,
        language: str = "python",
        env: Mapping[str, str] | None = None,
        timeout: int = 300,
    ) -> Execution:
        """Run code in the Jupyter kernel of a sandbox of ``system/jupyter``, which keeps its variables."""
        sandbox_id = send(self, _requests.find_id(sandbox))
        return send(self, _requests.run_code(sandbox_id, code, language, env, timeout))

    def list_approvals(
        self,
        *,
        status: ApprovalStatus | None = None,
        sandbox: SandboxRef | None = None,
        interpreter: str | None = None,
    ) -> list[Approval]:
        """List what your sandboxes and interpreters have asked for, newest first."""
        return send(self, _requests.list_approvals(status, sandbox, interpreter))

    def get_approval(self, approval_id: str) -> Approval:
        """Get an approval as it is now."""
        return send(self, _requests.get_approval(approval_id))

    def approve(self, approval_id: str, *, always: bool = False) -> Approval:
        """Let one request through, or with ``always`` all to that host and port, or of that tool."""
        return send(self, _requests.decide(approval_id, "approve", always))

    def deny(self, approval_id: str, *, always: bool = False) -> Approval:
        """Refuse one request, or with ``always`` all to that host and port, or of that tool."""
        return send(self, _requests.decide(approval_id, "deny", always))

    def delete_approval(self, approval_id: str) -> None:
        """Take back a decision, so that the next such request asks again."""
        send(self, _requests.delete_approval(approval_id))

    def create_interpreter(self, **spec: Unpack[InterpreterSpec]) -> Interpreter:
        """Make a JavaScript interpreter that can use only the given ``tools`` and ``capabilities``."""
        return Interpreter(self, send(self, _requests.create_interpreter(spec)))

    def get_interpreter(self, name: str) -> Interpreter:
        """Find an interpreter by its name or id."""
        return Interpreter(self, send(self, _requests.get_interpreter(name)))

    def list_interpreters(self) -> list[Interpreter]:
        """List your interpreters, newest first."""
        return [Interpreter(self, data) for data in send(self, _requests.list_interpreters())]
