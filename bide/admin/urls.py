"""Include this at the admin's address, before the admin itself, and the admin opens on the dashboard."""

from django.contrib import admin
from django.urls import path

from bide.admin.dashboard import dashboard

urlpatterns = [path("", admin.site.admin_view(dashboard))]
