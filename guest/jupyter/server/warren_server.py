"""Serves contexts over HTTP, on the guest's loopback. The routes are those of E2B's code interpreter."""

import asyncio
import json
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import Application, HTTPError, RequestHandler
from warren_contexts import Context, Contexts, Refusal, Run, failure

PORT = 49999


class Handler(RequestHandler):  # type: ignore[misc]
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def fields(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.request.body or "{}"))
        except (TypeError, ValueError) as error:
            raise Refusal(400, f"the body is not a JSON object: {error}") from error

    def write_json(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(json.dumps(value))

    def send_error(self, status_code: int = 500, **kwargs: Any) -> None:
        _, error, _ = kwargs.get("exc_info", (None, None, None))
        if isinstance(error, Refusal):
            status_code = error.status
        super().send_error(status_code, **kwargs)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        _, error, _ = kwargs.get("exc_info", (None, "", None))
        self.write_json({"code": status_code, "message": str(error)})

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, Refusal | HTTPError):
            super().log_exception(typ, value, tb)


class Health(Handler):
    def get(self) -> None:
        self.write_json("OK")


class Execute(Handler):
    def prepare(self) -> None:
        self.left = False
        self.interrupt = asyncio.Event()

    def on_connection_close(self) -> None:
        self.left = True
        self.interrupt.set()

    async def post(self) -> None:
        fields = self.fields()
        context = self.choose(fields.get("context_id"), fields.get("language"))
        self.set_header("Content-Type", "application/x-ndjson")
        timeout = fields.get("timeout_seconds")
        if timeout:
            asyncio.get_running_loop().call_later(timeout, self.interrupt.set)
        run = Run(
            code=fields.get("code") or "",
            sandbox_env=fields.get("sandbox_env") or {},
            env=fields.get("env_vars") or {},
            emit=self.emit,
            interrupt=self.interrupt,
        )
        await context.execute(run)
        if self.interrupt.is_set():
            await self.emit(
                failure("TimeoutError", f"the code was interrupted at its timeout of {timeout} s")
            )
        await self.emit({"type": "end_of_execution"})

    def choose(self, context_id: str | None, language: str | None) -> Context:
        if context_id and language:
            raise Refusal(400, "give context_id or language, not both")
        if context_id:
            return self.contexts.find(context_id)
        return self.contexts.default(language)

    async def emit(self, event: dict[str, Any]) -> None:
        if self.left:
            return
        self.write(json.dumps(event) + "\n")
        try:
            await self.flush()
        except StreamClosedError:
            self.on_connection_close()


class AllContexts(Handler):
    def get(self) -> None:
        self.write_json([context.describe() for context in self.contexts.all()])

    def post(self) -> None:
        fields = self.fields()
        context = self.contexts.create(fields.get("language"), fields.get("cwd"))
        self.write_json(context.describe())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(context_id)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()


async def main() -> None:
    contexts = Contexts()
    await contexts.start_defaults()
    routes: dict[str, type[Handler]] = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    application = Application([(path, handler, {"contexts": contexts}) for path, handler in routes.items()])
    application.listen(PORT, "127.0.0.1")
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
