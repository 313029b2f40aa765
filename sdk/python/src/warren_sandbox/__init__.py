"""What Warren adds to LangSmith's sandboxes: fork, pause, restore, run_code, approvals and interpreters."""

from ._async_client import AsyncWarren
from ._client import Warren
from ._execution import CodeError, Execution, Result
from ._interpreter import AsyncInterpreter, Interpreter
from ._models import Approval, Evaluation, ScriptError, ToolCall
from ._spec import Tool

__all__ = [
    "Approval",
    "AsyncInterpreter",
    "AsyncWarren",
    "CodeError",
    "Evaluation",
    "Execution",
    "Interpreter",
    "Result",
    "ScriptError",
    "Tool",
    "ToolCall",
    "Warren",
]
