"""`/mcp` as a Django view, for a project's own URLconf. It works under WSGI and ASGI alike."""

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import re_path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST


@csrf_exempt  # it takes only a bearer key, never a cookie
@login_not_required
@transaction.non_atomic_requests
@require_POST  # a GET asks for a stream of notifications, and there are none
def mcp(request: HttpRequest) -> HttpResponse:
    from bide.mcp.bridge import answer  # the SDK is slow to import

    return answer(request)


urlpatterns = [re_path(r"^mcp/?$", mcp, name="bide-mcp")]
