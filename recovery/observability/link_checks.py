"""Warnings about a set-up in which the links that workers send would lead nowhere."""

from functools import lru_cache
from typing import Any

import structlog
from django.conf import settings
from django.core.checks import Warning, register
from django.core.signals import request_started
from django.dispatch import receiver
from django.urls import get_script_prefix
from django.utils.encoding import iri_to_uri

from recovery.base.conf import conf
from recovery.base.links import is_own_service, known_root, routes_prefix

log = structlog.get_logger(__name__)


@register("bide")
def check_routes(**_: Any) -> list[Warning]:
    """In a worker this also loads the URLconf, which would otherwise happen in the middle of a flow."""
    if routes_prefix() is not None:
        return []
    text = "ROOT_URLCONF does not include bide.urls, so Bide's links assume that it is at BIDE_URL."
    return [
        Warning(text, hint='Add `path("bide/", include("bide.urls"))`, with no namespace.', id="bide.W036")
    ]


@register("bide")
def check_address(**_: Any) -> list[Warning]:
    """The default address is that of `runserver` and `bide up`, so it is right only in development."""
    if "url" in conf().model_fields_set or settings.DEBUG or is_own_service():
        return []
    text = f"BIDE_URL is not set, so the links in Bide's mail and cards lead to {conf().url}."
    return [Warning(text, hint='Set it to your site, as in "https://shop.example.com".', id="bide.W037")]


@receiver(request_started)
def _check_root_path(**_: Any) -> None:
    """Only a request shows a root path that the server was given, so no system check can."""
    if (root := get_script_prefix()) != "/":
        _warn_once(iri_to_uri(root).rstrip("/"))


@lru_cache(maxsize=16)
def _warn_once(root: str) -> None:
    if known_root() != known_root(root):
        log.warning(
            "Workers cannot know this server's root path, so the links in Bide's mail lack it. "
            "Add it to BIDE_URL, or set FORCE_SCRIPT_NAME.",
            root_path=root,
        )
