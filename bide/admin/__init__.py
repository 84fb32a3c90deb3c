"""The admin's theme, sidebar and dashboard. A settings module may import this module."""

from typing import Any

from django.templatetags.static import static
from django.urls import reverse_lazy

UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "Bide",
    "SITE_HEADER": "Bide",
    "SITE_SYMBOL": "hourglass_top",
    "SITE_URL": reverse_lazy("inbox:list"),
    "SITE_FAVICONS": [{"rel": "icon", "href": lambda request: static("bide/icon.svg")}],
    "STYLES": [lambda request: static("bide/admin.css")],
    "SCRIPTS": [lambda request: static("bide/admin.js")],
    "SIDEBAR": {"navigation": "bide.admin.sidebar.navigation"},
}
