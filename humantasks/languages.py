"""Each reader's language: the one that they chose, or else their browser's, which is kept for their mail."""

import gettext
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache, wraps
from pathlib import Path
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.template.response import SimpleTemplateResponse
from django.urls import URLPattern
from django.utils import timezone, translation
from django.utils.cache import patch_vary_headers
from django.utils.formats import date_format, time_format
from django.utils.translation.trans_real import parse_accept_lang_header

from humantasks.models import Preference
from recovery.auth.access import User
from recovery.base.conf import Settings
from recovery.base.time_zones import browser_zone

ENGLISH = "en"
_OWN_CATALOGUES = Path(__file__).parent / "locale"

View = Callable[..., HttpResponseBase]


class LanguageSettings(Settings):
    language: str = ""


def offered() -> tuple[str, ...]:
    """The project's languages that have a catalogue, of Bide's or its own."""
    codes = tuple(code for code, _ in settings.LANGUAGES) if settings.USE_I18N else ()
    return _with_a_catalogue(codes, (_OWN_CATALOGUES, *settings.LOCALE_PATHS))


@cache
def _with_a_catalogue(codes: tuple[str, ...], folders: tuple[Any, ...]) -> tuple[str, ...]:
    def has_one(code: str) -> bool:
        return any(gettext.find("django", folder, [translation.to_locale(code)]) for folder in folders)

    return tuple(dict.fromkeys([ENGLISH, *filter(has_one, codes)]))


def _first_offered(wanted: Sequence[str]) -> str:
    variants = (variant for code in wanted for variant in (code.lower(), code.lower().partition("-")[0]))
    return next((code for code in variants if code in offered()), "")


def default_language() -> str:
    return _first_offered([LanguageSettings.get().language, settings.LANGUAGE_CODE]) or ENGLISH


def preference_of(user: User) -> Preference:
    return Preference.objects.filter(user=user.pk).first() or Preference(user=user)


@contextmanager
def language_of(user: User | None) -> Iterator[None]:
    """Write to this person, in their language and time zone. One with no account gets the defaults."""
    saved = preference_of(user) if user else Preference()
    language = _first_offered([saved.language]) or default_language()
    with translation.override(language), timezone.override(saved.time_zone or None):
        yield


def _language_for(request: HttpRequest) -> str:
    accepted = parse_accept_lang_header(request.headers.get("Accept-Language", ""))
    of_browser = _first_offered([code for code, weight in accepted if weight])
    if not request.user.is_authenticated:
        return of_browser or default_language()
    saved, zone = preference_of(request.user), browser_zone(request)
    language = saved.language if saved.is_chosen else of_browser or saved.language
    zone = zone or saved.time_zone
    if (language, zone) != (saved.language, saved.time_zone):
        changes = {"language": language, "time_zone": zone}
        Preference.objects.update_or_create(user_id=request.user.pk, defaults=changes)
    return _first_offered([language]) or default_language()


def _translated(view: View) -> View:
    @wraps(view)
    def in_the_readers_language(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        with translation.override(language := _language_for(request)):
            response = view(request, *args, **kwargs)
            if isinstance(response, SimpleTemplateResponse):
                response.render()
        response.headers.setdefault("Content-Language", language)
        patch_vary_headers(response, ["Accept-Language"])
        return response

    return in_the_readers_language


def translated(*patterns: URLPattern) -> list[URLPattern]:
    """These routes, in their reader's language. That needs no middleware, so other pages stay as they are."""
    return [
        URLPattern(one.pattern, _translated(one.callback), one.default_args, one.name) for one in patterns
    ]


def moment_in_words(at: datetime) -> str:
    """In the active language, and in the active time zone if it has one."""
    local = timezone.localtime(at) if timezone.is_aware(at) else at
    return f"{date_format(local)}, {time_format(local)} {local.tzname() or ''}".strip()
