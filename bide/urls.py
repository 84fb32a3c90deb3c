"""Every route but the admin's."""

from importlib import import_module

from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.urls import path, re_path, reverse
from django.views.decorators.csrf import csrf_exempt
from django.views.generic import RedirectView

from humantasks.pages import outage
from recovery.api.base import make_api, urls_of
from recovery.api.problems import problem
from recovery.base.own_apps import own_apps
from recovery.base.routing import flatten

# In this order, whatever that of INSTALLED_APPS, since the first route to match wins.
_ORDER = ("bide", "recovery", "humantasks", "engagement", "sync")
_APPS = sorted(own_apps(), key=lambda app: _ORDER.index(app.name))
_PARTS = [import_module(module) for app in _APPS for module in app.routes]

api = make_api()
for part in _PARTS:
    for router in part.routers:
        api.add_router("/v1", router)


@csrf_exempt
def no_such_route(request: HttpRequest) -> HttpResponse:
    return problem(
        404, "not_found", f"There is no such route. They are listed at {reverse('bide-api:openapi-view')}."
    )


# Django reads these only from the root URLconf.
handler400 = outage.bad_request
handler500 = outage.server_error

urlpatterns = [
    *(pattern for part in _PARTS for pattern in part.urlpatterns),
    path("api/", urls_of(api)),
    path("api/v1/openapi.json", RedirectView.as_view(pattern_name="bide-api:openapi-json")),
    re_path("^api/v1/", no_such_route),
]

# Under Django's LoginRequiredMiddleware, the inbox keeps to the project's sign-in. The other routes are
# opened by a key, a signature or a link's secret, which each checks for itself.
for route in flatten(urlpatterns):
    if not route.regex.startswith("inbox/"):
        login_not_required(route.view)
