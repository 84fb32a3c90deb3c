from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from config import error_pages
from config.auth import oidc

handler400 = error_pages.bad_request
handler403 = error_pages.permission_denied
handler404 = error_pages.not_found
handler500 = error_pages.server_error

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="inbox:list")),
    path("admin/", include("bide.admin.urls")),
    path("admin/", admin.site.urls),
    path("oidc/", include(oidc.urlpatterns)),
    path("", include("bide.urls")),
]
