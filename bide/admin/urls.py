"""Include this at the admin's address, before the admin itself, and the admin opens on the dashboard."""

from django.contrib import admin
from django.urls import path

from bide.admin.dashboard import dashboard
from recovery.base.time_zones import in_readers_zone

urlpatterns = [path("", admin.site.admin_view(in_readers_zone(dashboard)))]
