"""Whole addresses, for links that leave a request: in mail, cards, callbacks and the API's replies.

An address is BIDE_URL's origin, then the site's root (FORCE_SCRIPT_NAME, or the server's root path), then
the prefix under which the project includes `bide.urls`. BIDE_URL may repeat either prefix, or both.
"""

from contextlib import suppress
from urllib.parse import urlsplit

from django.conf import settings
from django.urls import NoReverseMatch, get_script_prefix, reverse
from django.utils import translation
from django.utils.encoding import iri_to_uri

from recovery.base.conf import conf


def public_url(route: str) -> str:
    """The address of one of the routes in `bide.urls`, given as it is written there, such as "/inbox/"."""
    mount = routes_prefix() or ""
    return _site_url(mount) + mount + route


def public_url_of(reversed_path: str) -> str:
    """The address of any page of the project, given as `reverse` returned it."""
    return _site_url(routes_prefix() or "") + reversed_path.removeprefix(_script_prefix())


def site_root(stated: str, script_name: str, mount: str) -> str:
    """The path of the site's root, from BIDE_URL's path. None of the three ends in a slash."""
    return stated if stated == script_name else stated.removesuffix(mount) or script_name


def is_own_service() -> bool:
    """Whether this is Bide's own service, and not a project that has Bide's apps."""
    return bool(getattr(settings, "ROOT_URLCONF", "") == getattr(settings, "BIDE_SERVICE_URLCONF", None))


def routes_prefix() -> str | None:
    """Where the URLconf includes `bide.urls`, or None if it does not."""
    urlconf = getattr(settings, "ROOT_URLCONF", None)
    if not urlconf or is_own_service():
        return ""  # known without `reverse`, which would make a worker import every view
    language = translation.get_language() or settings.LANGUAGE_CODE
    with suppress(LookupError):  # under i18n_patterns, the default "en-us" is served at /en/
        language = translation.get_supported_language_variant(language)
    try:
        with translation.override(language):
            return reverse("bide-healthz", urlconf).removeprefix(_script_prefix()).removesuffix("/healthz")
    except NoReverseMatch:
        return None


def known_root(script_name: str = "") -> str:
    """The site's root as a process works it out that has no more than the settings and `script_name`."""
    return _root(routes_prefix() or "", script_name)


def _root(mount: str, script_name: str) -> str:
    # Django sets its script prefix for one thread, so a worker's others have only the setting.
    forced = iri_to_uri(settings.FORCE_SCRIPT_NAME or "").rstrip("/")
    return site_root((conf().url.path or "").rstrip("/"), forced or script_name, mount)


def _site_url(mount: str) -> str:
    parts = urlsplit(str(conf().url))
    return f"{parts.scheme}://{parts.netloc}{_root(mount, _script_prefix())}"


def _script_prefix() -> str:
    return iri_to_uri(get_script_prefix()).rstrip("/")
