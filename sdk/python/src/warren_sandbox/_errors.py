"""Turns the node's refusals into langsmith's exceptions, with the node's message."""

import json

from langsmith.sandbox import (
    QuotaExceededError,
    ResourceCreationError,
    ResourceNotFoundError,
    ResourceTimeoutError,
    SandboxAPIError,
    SandboxAuthenticationError,
    SandboxClientError,
    ValidationError,
)

_BY_STATUS: dict[int, type[SandboxClientError]] = {
    401: SandboxAuthenticationError,
    403: SandboxAuthenticationError,
    404: ResourceNotFoundError,
    408: ResourceTimeoutError,
    422: ValidationError,
    429: QuotaExceededError,
    500: SandboxAPIError,
}


def refusal(status: int, text: str) -> SandboxClientError:
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    match body:
        case {"detail": {"error": "BootFailed", "message": str(message)}}:
            return ResourceCreationError(message, resource_type="sandbox", error_type="BootFailed")
        case {"detail": {"error": "RateLimited", "message": str(message)}}:
            return SandboxClientError(message)
        case {"detail": {"message": str(message)}}:
            return _BY_STATUS.get(status, SandboxClientError)(message)
        case {"detail": [{"loc": [*_, field], "msg": str(message)}, *_] as details}:
            return ValidationError(message, field=field, details=list(details))
    return foreign_reply(status, text)


def foreign_reply(status: int, text: str) -> SandboxAPIError:
    return SandboxAPIError(f"the reply is not a Warren node's: HTTP {status}: {text[:200]!r}")
