"""Every route but the admin's."""

from django.http import HttpRequest, HttpResponse
from django.urls import include, path, re_path
from django.views.decorators.csrf import csrf_exempt
from django.views.generic import RedirectView

import humantasks.api
import recovery.api.actions
import recovery.api.runs
from recovery import health, monitoring
from recovery.api.base import make_api, problem

api = make_api()
api.add_router("/v1", recovery.api.runs.router)
api.add_router("/v1", recovery.api.actions.router)
api.add_router("/v1", humantasks.api.router)


@csrf_exempt
def no_such_route(request: HttpRequest) -> HttpResponse:
    return problem(404, "not_found", "There is no such route. They are listed at /api/docs.")


urlpatterns = [
    path("api/", api.urls),
    path("api/v1/openapi.json", RedirectView.as_view(pattern_name="bide-api:openapi-json")),
    re_path("^api/v1/", no_such_route),
    path("inbox/", include("humantasks.urls")),
    path("metrics", monitoring.metrics),
    path("healthz", health.healthz),
    path("readyz", health.readyz),
]
