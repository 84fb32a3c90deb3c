"""Django's ASGI handler, made to cross to a request's thread only once."""

import django
from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase


class OneThreadHandler(ASGIHandler):
    """Runs the middleware and the view in one call, since all of them are synchronous.

    Django's own goes back to the event loop between them, even if no middleware can be awaited.
    """

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)


def django_application() -> ASGIHandler:
    django.setup(set_prefix=False)
    return OneThreadHandler()
