"""This app's API routers and URLs, which `bide.urls` mounts."""

from django.urls import path

from recovery.api import (
    actions,
    attempts,
    control,
    erasure,
    files,
    launches,
    metrics,
    outputs,
    runs,
    teams_bot,
    transfers,
)
from recovery.observability import health

routers = [
    runs.router,
    outputs.router,
    attempts.router,
    actions.router,
    control.router,
    transfers.router,
    launches.router,
    files.router,
    erasure.router,
]
urlpatterns = [
    path("metrics", metrics.metrics),
    path("healthz", health.healthz, name="bide-healthz"),
    path("readyz", health.readyz),
    path("teams/messages", teams_bot.messages, name="bide-teams-messages"),
]
