"""The parts of an admin page that shows state. Their text is escaped when they are drawn."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.db.models import Model
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from recovery.errors import storable
from recovery.values import shown

# Badges are grey unless their word is here.
TONES = {
    **dict.fromkeys(["succeeded", "completed", "approved", "consumed", "resolved"], "good"),
    **dict.fromkeys(["failed", "blocked", "unknown", "worker-crash", "rejected"], "bad"),
    **dict.fromkeys(["waiting", "open", "accepted", "checking", "paused"], "warm"),
    **dict.fromkeys(["running", "queued", "ready"], "busy"),
}


@dataclass
class Facts:
    title: str
    facts: Mapping[str, Any]
    template = "bide/admin/facts.html"


@dataclass
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Iterable[Any]]
    empty: str = "None."
    note: str = ""
    template = "bide/admin/table.html"


@dataclass
class Button:
    label: str
    url: str
    danger: bool = False


@dataclass
class Summary:
    """The top of a page: a state, a sentence, and what can be done."""

    state: str
    sentence: str
    buttons: list[Button] = field(default_factory=list)
    template = "bide/admin/summary.html"

    @property
    def badge(self) -> SafeString:
        return badge(self.state)


Section = Facts | Table | Summary


def badge(word: str) -> SafeString:
    return format_html('<span class="bide-badge {}">{}</span>', TONES.get(word, ""), word)


def code(text: str, limit: int = 20_000) -> SafeString:
    return format_html('<pre class="bide-code">{}{}</pre>', storable(text, limit), "…" * (len(text) > limit))


def value(text: str, limit: int = 20_000) -> SafeString:
    """Saved JSON text."""
    return code(json.dumps(shown(text), indent=2 if len(text) > 60 else None, ensure_ascii=False), limit)


def page_url(row: Model) -> str:
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_change", args=[row.pk])


def link(row: Model | None, label: str = "") -> SafeString | None:
    return format_html('<a class="bide-link" href="{}">{}</a>', page_url(row), label or row) if row else None


def span(length: timedelta) -> str:
    seconds = length.total_seconds()
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))
