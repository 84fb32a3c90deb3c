"""The parts of an admin page that shows state. Their text is escaped when they are drawn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Protocol

from django.db.models import Model
from django.utils.html import format_html
from django.utils.safestring import SafeString

from recovery.base.admin_sites import model_url
from recovery.errors import storable
from recovery.values import dump_json, shown_exactly

# Badges are grey unless their word is here.
_WORDS = {
    "good": "succeeded completed approved consumed resolved sent ok on published",
    "bad": "refused failed blocked unknown worker-crash rejected stalled timed_out delivery_unknown "
    "ambiguous_remote_recovery_evidence",
    "warm": "waiting open accepted checking paused backoff-suppressed suppressed held restarting "
    "awaiting_consent",
    "busy": "running queued ready scheduled sending syncing pending preparing streaming",
}
TONES = {word: tone for tone, words in _WORDS.items() for word in words.split()}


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
    below: Sequence[str] = ()  # for each row, what goes across the table under it
    template = "bide/admin/table.html"

    @property
    def lines(self) -> Iterator[tuple[Any, Any]]:
        return zip_longest(self.rows, self.below)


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
    detail: str = ""
    template = "bide/admin/summary.html"

    @property
    def badge(self) -> SafeString:
        return badge(self.state)


class Section(Protocol):
    """A part of a page. Its template draws it, and receives it as `section`."""

    @property
    def template(self) -> str: ...


def badge(word: str) -> SafeString:
    return format_html('<span class="bide-badge {}">{}</span>', TONES.get(word, ""), word)


def code(text: str, limit: int = 20_000) -> SafeString:
    return format_html('<pre class="bide-code">{}{}</pre>', storable(text, limit), "…" * (len(text) > limit))


def value(text: str, limit: int = 20_000) -> SafeString:
    """Show saved JSON text as a code block."""
    return code(dump_json(shown_exactly(text), indent=2 if len(text) > 60 else None), limit)


def outline(text: str, limit: int = 20_000) -> SafeString:
    """Saved JSON text as indented lines, so that prose and diffs in it can be read."""
    return code("\n".join(_outline(shown_exactly(text), "")), limit)


def _outline(item: Any, indent: str) -> Iterator[str]:
    if isinstance(item, dict) and item:
        for name, part in item.items():
            lines = list(_outline(part, f"{indent}  "))
            if len(lines) == 1 and not isinstance(part, dict | list):
                yield f"{indent}{name}: {lines[0].removeprefix(f'{indent}  ')}"
            else:
                yield from (f"{indent}{name}:", *lines)
    elif isinstance(item, list) and item and all(isinstance(part, str) for part in item):
        yield from (line for part in item for line in _outline(part, indent))
    else:
        text = item if isinstance(item, str) and item else dump_json(item)
        yield from (indent + line for line in text.split("\n"))


def page_url(row: Model) -> str:
    return model_url(row._meta.model, "change", row.pk)


def link(row: Model | None, label: str = "") -> SafeString | None:
    return anchor(page_url(row), label or row) if row else None


def list_url(model: type[Model], **query: Any) -> str:
    return model_url(model, "changelist", query=query)


def anchor(url: str, label: object) -> SafeString:
    return format_html('<a class="bide-link" href="{}">{}</a>', url, label)
