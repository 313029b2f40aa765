"""The async client."""

from collections.abc import Mapping
from typing import Unpack

from langsmith.sandbox import AsyncSandbox, AsyncSandboxes, Snapshot

from . import _requests
from ._execution import Execution
from ._interpreter import AsyncInterpreter
from ._models import Approval, ApprovalStatus
from ._requests import SandboxRef
from ._spec import InterpreterSpec
from ._transport import asend


class AsyncWarren(AsyncSandboxes):
    """The async form of ``Warren``, on langsmith's ``AsyncSandboxes``."""

    async def fork(self, sandbox: SandboxRef, count: int = 1, *, timeout: float = 600) -> list[AsyncSandbox]:
        """Clone a running or paused sandbox, with its processes. ``async with`` deletes a clone."""
        clones = await asend(self, _requests.fork(sandbox, count, timeout))
        return [AsyncSandbox.from_dict(clone, client=self, auto_delete=True) for clone in clones]

    async def pause(self, sandbox: SandboxRef, *, timeout: float = 600) -> None:
        """Save a sandbox's memory and free its machine. The next command or file request resumes it."""
        await asend(self, _requests.pause(sandbox, timeout))

    async def capture_memory(
        self, sandbox: SandboxRef, name: str, *, tag: str | None = None, timeout: int = 600
    ) -> Snapshot:
        """Make a snapshot of a sandbox's disk and running processes, and wait until it is ready."""
        snapshot = await asend(self, _requests.capture_memory(sandbox, name, tag, timeout))
        return await self.wait_for_snapshot(snapshot.id, timeout=timeout)

    async def restore(
        self,
        sandbox: SandboxRef,
        snapshot: Snapshot | str,
        *,
        restore_memory: bool | None = None,
        timeout: float = 600,
    ) -> AsyncSandbox:
        """Roll a sandbox back in place. With ``restore_memory=False`` it boots from the snapshot's disk."""
        restored = await asend(self, _requests.restore(sandbox, snapshot, restore_memory, timeout))
        return AsyncSandbox.from_dict(restored, client=self, auto_delete=False)

    async def run_code(
        self,
        sandbox: SandboxRef,
        code: str,
        *,
        language: str = "python",
        env: Mapping[str, str] | None = None,
        timeout: int = 300,
    ) -> Execution:
        """Run code in the Jupyter kernel of a sandbox of ``system/jupyter``, which keeps its variables."""
        sandbox_id = await asend(self, _requests.find_id(sandbox))
        return await asend(self, _requests.run_code(sandbox_id, code, language, env, timeout))

    async def list_approvals(
        self,
        *,
        status: ApprovalStatus | None = None,
        sandbox: SandboxRef | None = None,
        interpreter: str | None = None,
    ) -> list[Approval]:
        """List what your sandboxes and interpreters have asked for, newest first."""
        return await asend(self, _requests.list_approvals(status, sandbox, interpreter))

    async def get_approval(self, approval_id: str) -> Approval:
        """Get an approval as it is now."""
        return await asend(self, _requests.get_approval(approval_id))

    async def approve(self, approval_id: str, *, always: bool = False) -> Approval:
        """Let one request through, or with ``always`` all to that host and port, or of that tool."""
        return await asend(self, _requests.decide(approval_id, "approve", always))

    async def deny(self, approval_id: str, *, always: bool = False) -> Approval:
        """Refuse one request, or with ``always`` all to that host and port, or of that tool."""
        return await asend(self, _requests.decide(approval_id, "deny", always))

    async def delete_approval(self, approval_id: str) -> None:
        """Take back a decision, so that the next such request asks again."""
        await asend(self, _requests.delete_approval(approval_id))

    async def create_interpreter(self, **spec: Unpack[InterpreterSpec]) -> AsyncInterpreter:
        """Make a JavaScript interpreter that can use only the given ``tools`` and ``capabilities``."""
        return AsyncInterpreter(self, await asend(self, _requests.create_interpreter(spec)))

    async def get_interpreter(self, name: str) -> AsyncInterpreter:
        """Find an interpreter by its name or id."""
        return AsyncInterpreter(self, await asend(self, _requests.get_interpreter(name)))

    async def list_interpreters(self) -> list[AsyncInterpreter]:
        """List your interpreters, newest first."""
        return [AsyncInterpreter(self, data) for data in await asend(self, _requests.list_interpreters())]
