from django.urls import path

from recovery import health, monitoring
from recovery.api import actions, control, runs

routers = [runs.router, actions.router, control.router]
urlpatterns = [
    path("metrics", monitoring.metrics),
    path("healthz", health.healthz),
    path("readyz", health.readyz),
]
