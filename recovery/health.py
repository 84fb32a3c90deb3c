"""Probes for a load balancer."""

from django.db import Error
from django.http import HttpRequest, JsonResponse

from recovery import statements


def healthz(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


def readyz(request: HttpRequest) -> JsonResponse:
    """Redis is not asked: without it, work is still accepted and kept."""
    try:
        trouble = "" if statements.installed() else "The database is behind this release. Run `bide migrate`."
    except Error:
        trouble = "PostgreSQL does not answer."
    return JsonResponse({"status": trouble or "ok"}, status=503 if trouble else 200)
