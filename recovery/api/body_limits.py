"""ASGI middleware that refuses a body which is too large. Django would first copy all of it to disk."""

import io
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from django.utils import translation
from django.utils.html import format_html
from django.utils.translation import gettext as _
from pydantic import ByteSize

from recovery.api.asgi import App, api_route_name, empty_body
from recovery.api.problems import problem, send_response
from recovery.base.conf import conf
from recovery.files.limits import max_upload, max_uploads_at_once

_TURNED_AWAY = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)


class BodyLimits:
    """Any request may be as large as a form with its uploads. Only `POST /files`, with a key, can be more."""

    def __init__(self, application: App) -> None:
        self._application = application

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self._application(scope, receive, send)
        headers = dict(scope["headers"])
        stated = headers.get(b"content-length", b"")
        size, received, is_over = int(stated) if stated.isdigit() else 0, 0, False
        fields = settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0
        limit = max_uploads_at_once() + fields
        if (size > fields or b"transfer-encoding" in headers) and _is_api_upload(scope):
            if await self._turns_away(scope, send):
                return None
            limit = conf().max_file + fields
        if size > limit:
            return await send_response(send, _refusal(scope))

        async def counted() -> Any:
            nonlocal received, is_over
            message = await receive()
            received += len(message.get("body", b""))
            is_over = received > limit  # a chunked body states no length
            return {"type": "http.disconnect"} if is_over else message

        async def unless_over(message: Any) -> None:
            if not is_over:
                await send(message)

        await self._application(scope, counted, unless_over)
        if is_over:
            await send_response(send, _refusal(scope))

    async def _turns_away(self, scope: Any, send: Any) -> bool:
        """Try the request without its body. If its key is refused, that is the answer."""
        answer: list[Any] = []

        async def keep(message: Any) -> None:
            answer.append(message)

        headers = [one for one in scope["headers"] if not one[0].startswith((b"content-", b"transfer-"))]
        await self._application({**scope, "headers": headers}, empty_body(), keep)
        if answer[0]["status"] not in _TURNED_AWAY:
            return False
        answer[0]["headers"] = [*answer[0]["headers"], (b"connection", b"close")]
        for message in answer:
            await send(message)
        return True


def _is_api_upload(scope: Any) -> bool:
    return api_route_name(scope) == "upload_file"


def _refusal(scope: Any) -> HttpResponse:
    request, status = ASGIRequest(scope, io.BytesIO()), HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    if "text/html" not in request.headers.get("Accept", ""):
        most = _in_words(conf().max_file if _is_api_upload(scope) else max_upload())
        return problem(status, "too_large", f"This request is too large. A file can be at most {most}.")
    with translation.override(translation.get_language_from_request(request) if settings.USE_I18N else None):
        text = _(
            "These files are too large, so nothing was saved. Each can be at most %(each)s, and those that "
            "are sent together %(all)s. Go back, and choose smaller ones."
        ) % {"each": _in_words(max_upload()), "all": _in_words(max_uploads_at_once())}
    page = '<!doctype html><meta name="viewport" content="width=device-width"><title>Bide</title><p>{}</p>'
    return HttpResponse(format_html(page, text), status=status)


def _in_words(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ").replace(".0 ", " ")
