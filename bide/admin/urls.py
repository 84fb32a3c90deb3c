"""Bide's admin, which opens on the dashboard. Where its screens share `admin.site`, only the dashboard."""

from django.urls import path

from bide.admin import UNFOLD
from bide.admin.dashboard import dashboard
from recovery.admin_site.site import own_site
from recovery.base.admin_sites import bide_site, load_screens, shares_site
from recovery.base.time_zones import in_readers_zone

_home = bide_site().admin_view(in_readers_zone(dashboard))
if shares_site():
    urlpatterns = [path("", _home)]
else:
    load_screens()
    urlpatterns = [path("", own_site().mounted(_home, UNFOLD))]
