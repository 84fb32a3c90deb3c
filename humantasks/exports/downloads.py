"""The response that streams an export."""

from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from humantasks.exports.formats import CONTENT_TYPES, Format, export
from humantasks.exports.periods import Period


def download(request: HttpRequest, workspace: str, period: Period, format: Format) -> StreamingHttpResponse:
    """An error on the way breaks the connection, so the client reports a failed download."""
    pieces, name = export(workspace, period, format), f"{workspace}-{period.first_day}-{period.last_day}"
    headers = {
        "Content-Disposition": content_disposition_header(True, f"decisions-{name}.{format}"),
        "Cache-Control": "private, no-store",
        "X-Content-Type-Options": "nosniff",
        "X-Accel-Buffering": "no",
    }
    # Under ASGI, Django reads a plain iterator to its end before it sends.
    content = _awaited(pieces) if isinstance(request, ASGIRequest) else pieces
    return StreamingHttpResponse(content, content_type=CONTENT_TYPES[format], headers=headers)


async def _awaited(pieces: Iterator[str]) -> AsyncIterator[str]:
    take = sync_to_async(lambda: next(pieces, None))  # on the request's thread, which has its connection
    while (piece := await take()) is not None:
        yield piece
