"""A context is one Jupyter kernel, and the code that has run in it."""

import asyncio
import json
import os
import queue
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import AsyncKernelManager

Event = dict[str, Any]
Emit = Callable[[Event], Awaitable[None]]

HERE = Path(__file__).parent
HOME = "/home/user"
ALIASES = {
    "py": "python",
    "python3": "python",
    "js": "javascript",
    "ts": "typescript",
    "sh": "bash",
    "shell": "bash",
}
OWN_LANGUAGES = ("python", "bash", "javascript", "typescript")

# Waits, in seconds.
START_WAIT = 120
LOOK_EVERY = 0.2
INTERRUPT_WAIT = 10

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Specs(KernelSpecManager):  # type: ignore[misc]
    """Warren's own kernels, and any that are installed, by their language or name."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        # Jupyter renames "python" on its way here.
        language = "python" if kernel_name == NATIVE_KERNEL_NAME else kernel_name
        if language in OWN_LANGUAGES:
            program = "warren_python.py" if language == "python" else "warren_relay.py"
            return KernelSpec(argv=[sys.executable, str(HERE / program), language, "{connection_file}"])
        for name, found in self.get_installed().items():
            if kernel_name in (name, found.language.lower()):
                return found
        raise NoSuchKernel(kernel_name)

    def get_installed(self) -> dict[str, KernelSpec]:
        installed = KernelSpecManager()
        return {name: installed.get_kernel_spec(name) for name in installed.find_kernel_specs()}


def event_of(kind: str, content: dict[str, Any]) -> Event | None:
    """Translates a message of Jupyter's."""
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "error":
        return failure(content["ename"], content["evalue"], COLOURS.sub("", "\n".join(content["traceback"])))
    if kind not in ("execute_result", "display_data", "update_display_data"):
        return None
    result: Event = {"type": "result", "is_main_result": kind == "execute_result"}
    for media_type, value in content["data"].items():
        if media_type in FORMATS:
            result[FORMATS[media_type]] = value
        else:
            result.setdefault("extra", {})[media_type] = value
    return result


def is_end_of(request_id: str, message: dict[str, Any]) -> bool:
    is_its = message["parent_header"].get("msg_id") == request_id
    return bool(is_its and message["content"].get("execution_state") == "idle")


def failure(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


@dataclass(frozen=True, kw_only=True)
class Run:
    """One execution."""

    code: str
    sandbox_env: dict[str, str]
    # These last for this execution.
    env: dict[str, str]
    emit: Emit
    interrupt: asyncio.Event


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self.turn = asyncio.Lock()
        self.manager: Any = None
        self.client: Any = None
        self.removed = False
        # The request that the kernel is still busy with, although it was interrupted.
        self.unfinished: str | None = None

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def start(self, sandbox_env: dict[str, str]) -> None:
        # Only root can reach these sockets, as anyone could TCP ports.
        self.sockets = tempfile.TemporaryDirectory(prefix="warren-kernel-", dir="/run")
        manager = AsyncKernelManager(
            kernel_name=self.language,
            kernel_spec_manager=Specs(),
            transport="ipc" if self.language in OWN_LANGUAGES else "tcp",
            connection_file=f"{self.sockets.name}/connection.json",
        )
        try:
            await manager.start_kernel(cwd=self.cwd, env=os.environ | sandbox_env)
        except OSError as error:
            raise Refusal(500, f"the {self.language} kernel didn't start: {error}") from error
        self.manager, self.unfinished = manager, None
        self.client = self.manager.client()
        self.client.start_channels(hb=False, stdin=False)
        # Without a limit, the kernel would drop the output that a slow reader has yet to take.
        self.client.iopub_channel.socket.rcvhwm = 0
        try:
            await self.client.wait_for_ready(START_WAIT)
        except RuntimeError as error:
            await self.stop()
            raise Refusal(500, f"the {self.language} kernel didn't start: {error}") from error

    async def stop(self) -> None:
        manager, self.manager = self.manager, None
        if manager is not None:
            await manager.shutdown_kernel(now=True)

    async def restart(self) -> None:
        """The next code gets a new kernel."""
        await self.stop()

    async def ensure_kernel(self, sandbox_env: dict[str, str]) -> None:
        if self.manager is None:
            self.close_channels()
            await self.start(sandbox_env)

    def close_channels(self) -> None:
        if self.client is not None:
            self.client.stop_channels()
            self.client = None

    async def execute(self, run: Run) -> None:
        """Runs code when its turn comes."""
        if run.env and self.language not in OWN_LANGUAGES:
            raise Refusal(400, f"the {self.language} kernel takes no env_vars; give them to the sandbox")
        if not await self.take_turn(run.interrupt):
            return
        try:
            if self.removed:
                raise Refusal(404, f"the context {self.id} was removed")
            await self.await_unfinished(run)
            if run.interrupt.is_set():
                return
            await self.ensure_kernel(run.sandbox_env)
            if not run.interrupt.is_set():
                await self.relay(self.send(run), run.emit, run.interrupt)
        finally:
            self.turn.release()

    async def await_unfinished(self, run: Run) -> None:
        """Gives earlier code until this execution's own timeout, and then ends its kernel."""
        request_id, self.unfinished = self.unfinished, None
        if request_id is None or self.manager is None:
            return
        while not run.interrupt.is_set() and self.manager is not None and await self.manager.is_alive():
            try:
                message = await self.client.get_iopub_msg(timeout=LOOK_EVERY)
            except queue.Empty:
                continue
            if is_end_of(request_id, message):
                return
        await self.stop()
        why = "earlier code went on after its interrupt, so the kernel was ended, and its variables are gone"
        await run.emit({"type": "stderr", "text": why + "\n", "timestamp": time.time_ns()})

    async def take_turn(self, interrupt: asyncio.Event) -> bool:
        turn = asyncio.create_task(self.turn.acquire())
        interrupted = asyncio.create_task(interrupt.wait())
        await asyncio.wait([turn, interrupted], return_when=asyncio.FIRST_COMPLETED)
        interrupted.cancel()
        # Only a task that is still waiting can be cancelled.
        return not turn.cancel()

    def send(self, run: Run) -> str:
        """Returns the request's id."""
        content = {
            "code": run.code,
            "silent": False,
            "store_history": True,
            "allow_stdin": False,
            "stop_on_error": False,
            "user_expressions": {},
        }
        metadata = {"warren": {"sandbox_env": run.sandbox_env, "env": run.env}}
        request = self.client.session.msg("execute_request", content, metadata=metadata)
        self.client.shell_channel.send(request)
        return str(request["header"]["msg_id"])

    async def relay(self, request_id: str, emit: Emit, interrupt: asyncio.Event) -> None:
        manager, began, interrupted_at = self.manager, False, None
        while True:
            if interrupt.is_set() and began and interrupted_at is None and manager is self.manager:
                interrupted_at = time.monotonic()
                await manager.interrupt_kernel()
            if interrupted_at is not None and time.monotonic() - interrupted_at > INTERRUPT_WAIT:
                # It may yet end, and keep its variables.
                self.unfinished = request_id
                return
            try:
                message = await self.client.get_iopub_msg(timeout=LOOK_EVERY)
            except queue.Empty:
                if manager is self.manager and await manager.is_alive():
                    continue
                await self.stop()
                await emit(
                    failure(
                        "KernelDied",
                        "the kernel ended, perhaps for want of memory, and its variables are gone",
                    )
                )
                return
            if message["parent_header"].get("msg_id") != request_id:
                continue
            began = True
            if is_end_of(request_id, message):
                await self.drop_replies()
                return
            event = event_of(message["msg_type"], message["content"])
            if event is not None:
                await emit(event)

    async def drop_replies(self) -> None:
        while await self.client.shell_channel.msg_ready():
            await self.client.get_shell_msg()


class Contexts:
    def __init__(self) -> None:
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}

    async def start_defaults(self) -> None:
        """Python's kernel starts now, and draws once, so that the snapshot has all that a first plot needs."""
        python = self.default("python")
        await python.start({"WARREN_WARM": "1"})
        self.default("javascript")

    def all(self) -> list[Context]:
        return list(self.by_id.values())

    def find(self, context_id: str) -> Context:
        if context_id not in self.by_id:
            raise Refusal(404, f"there is no context {json.dumps(context_id)}")
        return self.by_id[context_id]

    def default(self, language: str | None) -> Context:
        name = name_of(language)
        if name not in self.defaults:
            self.defaults[name] = self.create(name, None)
        return self.defaults[name]

    def create(self, language: str | None, cwd: str | None) -> Context:
        """Its kernel starts with its first code, and so with the sandbox's variables."""
        context = Context(name_of(language), os.path.join(HOME, cwd) if cwd else HOME)
        if not os.path.isdir(context.cwd):
            raise Refusal(400, f"the working directory {context.cwd} doesn't exist")
        self.by_id[context.id] = context
        return context

    async def remove(self, context_id: str) -> None:
        context = self.find(context_id)
        del self.by_id[context_id]
        self.defaults = {name: other for name, other in self.defaults.items() if other is not context}
        context.removed = True
        await context.stop()
        async with context.turn:
            await context.stop()
            context.close_channels()


def name_of(language: str | None) -> str:
    name = (language or "python").strip().lower()
    name = ALIASES.get(name, name)
    try:
        Specs().get_kernel_spec(name)
    except NoSuchKernel as error:
        own = ", ".join(OWN_LANGUAGES)
        raise Refusal(
            400, f"the sandbox has no kernel for {json.dumps(name)}; use {own}, or install one"
        ) from error
    return name
