"""Works out how a kernel's environment changes around each execution."""

from typing import Any


class Variables:
    def __init__(self) -> None:
        self.sandbox: dict[str, str] = {}

    def of(self, request: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
        """Returns those to set for good, and those to set for this request alone.

        One of the sandbox's is set only when it changes, so that code can replace it.
        """
        sent = request.get("metadata", {}).get("warren", {})
        sandbox: dict[str, str] = sent.get("sandbox_env", {})
        changed = {name: value for name, value in sandbox.items() if self.sandbox.get(name) != value}
        self.sandbox = sandbox
        return changed, sent.get("env", {})
