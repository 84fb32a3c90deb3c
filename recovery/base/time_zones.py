"""Time zones: one by its name as typed, and the reader's, which each page's script puts into a cookie."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any
from zoneinfo import available_timezones

from django.http import HttpRequest
from django.template.response import SimpleTemplateResponse
from django.utils import timezone

time_zones = cache(available_timezones)


@cache
def _by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in time_zones()}


def zone_name(typed: str) -> str | None:
    """The IANA name of a zone that was typed in any case, and perhaps with spaces for its underscores."""
    return _by_lower_case().get(typed.strip().lower().replace(" ", "_"))


def browser_zone(request: HttpRequest) -> str:
    zone = request.COOKIES.get("bide_zone", "")
    return zone if zone and zone in time_zones() else ""


def in_readers_zone(view: Callable[..., Any]) -> Callable[..., Any]:
    """Show and read times in that zone. This needs no middleware, so other pages stay as they are."""

    @wraps(view)
    def zoned(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        with timezone.override(browser_zone(request) or timezone.get_current_timezone()):
            response = view(request, *args, **kwargs)
            return response.render() if isinstance(response, SimpleTemplateResponse) else response

    return zoned
