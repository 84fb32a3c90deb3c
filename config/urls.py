from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from bide.urls import handler400, handler500  # noqa: F401
from config.auth import oidc

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="inbox:list")),
    path("admin/", include("bide.admin.urls")),
    path("admin/", admin.site.urls),
    path("oidc/", include(oidc.urlpatterns)),
    path("", include("bide.urls")),
]
