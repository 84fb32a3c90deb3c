from desk.admin import site
from django.conf import settings
from django.urls import include, path

urlpatterns = [path("admin/", site.urls)]
if settings.BIDE:
    address = "admin/" if settings.BIDE == "shared" else "ops/bide/"
    urlpatterns = [path(address, include("bide.admin.urls")), *urlpatterns, path("", include("bide.urls"))]
