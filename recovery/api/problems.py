"""Errors as RFC 9457 problems."""

from http import HTTPStatus
from typing import Any

from django.http import HttpResponse, JsonResponse
from pydantic import BaseModel, Field

from recovery.errors import BideError

MEDIA_TYPE = "application/problem+json"


class FieldError(BaseModel):
    field: str
    message: str


class Problem(BaseModel, extra="allow"):
    """An error, as in RFC 9457. A conflict may add the id of what it is with, such as `run_id`."""

    type: str
    title: str
    status: int
    code: str = Field(description="The kind of error, such as `not_found`. Programs should test this.")
    detail: str = Field(description="The cause, for a person to read.")
    errors: list[FieldError] = Field(default_factory=list, description="The values that do not fit.")
    winner: dict[str, Any] | None = Field(None, description="The decision that was saved first.")
    retry_after: int | None = Field(None, description="Seconds to wait, as in the header `Retry-After`.")


def problem(status: int, code: str, detail: str, /, **extra: Any) -> HttpResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "code": code, "detail": detail}
    response = JsonResponse({**extra, **body, "status": status}, status=status, content_type=MEDIA_TYPE)
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    if "retry_after" in extra:
        response["Retry-After"] = extra["retry_after"]
    return response


def problem_for(error: BideError) -> HttpResponse:
    return problem(error.status, error.code, str(error), **error.extra)


async def send_problem(send: Any, error: BideError) -> None:
    await send_response(send, problem_for(error))


async def send_response(send: Any, response: HttpResponse) -> None:
    """Answer over ASGI, outside Django. The connection is closed, since open files may be what is short."""
    fields = {**response.headers, "Content-Length": str(len(response.content)), "Connection": "close"}
    headers = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})
