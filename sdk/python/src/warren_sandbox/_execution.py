"""What comes of code that runs in a sandbox's Jupyter kernel."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

from langsmith.sandbox import SandboxConnectionError


@dataclass(frozen=True, kw_only=True)
class Result:
    """Something that the code displayed, or the value of its last line, in each format that it has.

    Untrusted code wrote ``html``, ``markdown`` and ``svg``: don't put them in a page of yours.
    """

    is_main_result: bool = False
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    svg: str | None = None
    png: bytes | None = field(default=None, repr=False)
    jpeg: bytes | None = field(default=None, repr=False)
    # A table's columns, by their names.
    data: dict[str, list[Any]] | None = None


@dataclass(frozen=True, kw_only=True)
class CodeError:
    """What the code raised. It is a value, and is never raised here."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True, kw_only=True)
class Execution:
    """One run of code."""

    stdout: str
    stderr: str
    results: list[Result]
    error: CodeError | None

    @property
    def text(self) -> str | None:
        """The value of the last line."""
        return next((result.text for result in self.results if result.is_main_result), None)

    @property
    def images(self) -> list[bytes]:
        """The plots and other pictures, each as the bytes of a PNG or a JPEG."""
        return [image for result in self.results if (image := result.png or result.jpeg)]


def parse_execution(lines: str) -> Execution:
    events = [json.loads(line) for line in lines.split("\n") if line]

    def of(kind: str) -> list[dict[str, Any]]:
        return [event for event in events if event["type"] == kind]

    if not of("end_of_execution"):
        raise SandboxConnectionError("the sandbox stopped answering before the code had ended")
    errors = [CodeError(name=e["name"], value=e["value"], traceback=e["traceback"]) for e in of("error")]
    return Execution(
        stdout="".join(event["text"] for event in of("stdout")),
        stderr="".join(event["text"] for event in of("stderr")),
        results=[_parse_result(event) for event in of("result")],
        error=errors[-1] if errors else None,
    )


def _parse_result(event: dict[str, Any]) -> Result:
    formats: dict[str, Any] = {name: event.get(name) for name in ("text", "html", "markdown", "svg", "data")}
    formats |= {name: base64.b64decode(event[name]) for name in ("png", "jpeg") if name in event}
    return Result(is_main_result=event["is_main_result"], **formats)
