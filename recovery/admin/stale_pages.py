"""A stale page undoes nothing. It carries what it showed, signed, and is refused if that has changed."""

import copy
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from html import unescape
from typing import Any, NamedTuple

from django import forms
from django.contrib.messages.storage.cookie import CookieStorage
from django.core import signing
from django.db.models import Model
from django.http import Http404, HttpRequest, QueryDict
from django.utils.crypto import salted_hmac
from django.utils.html import strip_tags
from django.utils.safestring import SafeString
from django.utils.text import Truncator, capfirst

from recovery.admin.pages import Facts
from recovery.base.compat import use_message_storage
from recovery.base.durations import format_moment
from recovery.base.transactions import lock_name, transition

SIGNED = "_shown"
_LONGEST = 300
_ABSENT, _SECRET = "(not there)", "(not shown)"


class Value(NamedTuple):
    label: str
    text: str
    digest: str


@dataclass
class Stale(Exception):
    changes: list[list[str]]  # each with its label, and its text then and now
    entered: list[list[str]]


def hidden_fields(request: HttpRequest, page: Any, edits_settings: bool) -> dict[str, str]:
    """A page that answers a POST, with errors or a preview, is as old as the one that sent it."""
    if request.method == "POST":
        return {SIGNED: request.POST[SIGNED]} if SIGNED in request.POST else {}
    values = _shown(page, edits_settings)
    return {SIGNED: signing.dumps([request.path, values], salt=__name__, compress=True)} if values else {}


def unless_stale(request: HttpRequest, answer: Callable[[HttpRequest], Any], edits_settings: bool) -> Any:
    """Answer a POST, or raise `Stale` if the same page would show something else now."""
    if SIGNED not in request.POST:
        return answer(request)
    try:
        path, signed = signing.loads(request.POST[SIGNED], salt=__name__)
    except signing.BadSignature:
        raise Stale([["The service's secret key", "another", "replaced"]], []) from None
    if path != request.path:
        return answer(request)
    then = {name: Value(*value) for name, value in signed.items()}

    @transition
    def check_and_answer() -> Any:
        lock_name(f"page:{path}")
        try:
            fresh = answer(_as_get(request))
        except Http404:
            fresh = None
        if fresh is None or fresh.status_code == 302:  # which is how Django says that a row is gone
            raise Stale([["The whole of it", "it existed", "it has been deleted"]], _typed(request, then))
        # A page that has no form by now has its own way to say why.
        if (now := _shown(fresh, edits_settings)) and (changes := list(_changes(then, now))):
            raise Stale(changes, list(_entered(request, fresh, then)))
        return answer(request)

    return check_and_answer()


def _as_get(request: HttpRequest) -> HttpRequest:
    asked = copy.copy(request)
    asked.method, asked.POST = "GET", QueryDict()
    use_message_storage(asked, CookieStorage(asked))  # one that is never sent
    return asked


def _changes(then: dict[str, Value], now: dict[str, Value]) -> Iterator[list[str]]:
    for name in then | now:
        old, new = then.get(name), now.get(name)
        if not (old and new and old.digest == new.digest):
            yield [(now | then)[name].label, old.text if old else _ABSENT, new.text if new else _ABSENT]


def _entered(request: HttpRequest, page: Any, then: dict[str, Value]) -> Iterator[list[str]]:
    for field in _fields(_main_form(page.context_data)):
        sent = field.field.widget.value_from_datadict(request.POST, request.FILES, field.html_name)
        text, old = _text(field.field, sent), then.get(field.html_name)
        if old and _cut(text) != old.text and field.field.has_changed(field.initial, sent):
            yield [old.label, text]


def _typed(request: HttpRequest, then: dict[str, Value]) -> list[list[str]]:
    """Like `_entered`, where there is no form left to read the values."""
    sent = [(old, request.POST.get(name, "")) for name, old in then.items() if old.text != _SECRET]
    return [[old.label, text] for old, text in sent if text not in ("", "on", old.text)]


def _shown(page: Any, edits_settings: bool) -> dict[str, Value]:
    """The saved values that a page's forms begin with, or else those that its view named as `shown`."""
    context = getattr(page, "context_data", None) or {}
    if "shown" in context:
        return {label: _value(label, _text(None, one), one) for label, one in context["shown"].items()}
    if not (edits_settings or context.get("original")):
        return {}
    values = {
        field.html_name: _value(field.label, _text(field.field, field.initial), field.initial)
        for field in _fields(_main_form(context))
    }
    if "form" in context and not values:  # a confirmation, which is about the facts above its button
        for section in context.get("sections", ()):
            for label, one in section.facts.items() if isinstance(section, Facts) else ():
                text = unescape(strip_tags(one)) if isinstance(one, SafeString) else _text(None, one)
                values[label] = _value(label, text, one)
    for inline in context.get("inline_admin_formsets", ()):
        for row in inline.formset.initial_forms:
            fields = [field for field in _fields(row) if field.name != "DELETE"]
            text = ", ".join(_text(field.field, field.initial) for field in fields)
            value = _value(inline.opts.verbose_name, text, {field.name: field.initial for field in fields})
            values[f"{inline.formset.prefix}:{row.instance.pk}"] = value
    return values


def _main_form(context: dict[str, Any]) -> forms.BaseForm | None:
    form: forms.BaseForm | None = context["adminform"].form if "adminform" in context else context.get("form")
    return form


def _fields(form: forms.BaseForm | None) -> list[forms.BoundField]:
    return [field for field in form.visible_fields() if not field.field.disabled] if form else []


def _value(label: object, text: str, saved: Any) -> Value:
    whole = json.dumps(saved, default=_plain, sort_keys=True)
    return Value(capfirst(str(label)) or "", _cut(text), salted_hmac(__name__, whole).hexdigest())


def _plain(value: object) -> str:
    if isinstance(value, datetime):
        return str(value.astimezone(UTC))
    return str(value.pk if isinstance(value, Model) else value)


def _cut(text: str) -> str:
    return Truncator(text).chars(_LONGEST)


def _text(field: forms.Field | None, value: Any) -> str:
    if field and isinstance(field.widget, forms.PasswordInput):
        return _SECRET
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return format_moment(value)
    if isinstance(value, list | tuple) and not isinstance(field, forms.JSONField):
        return ", ".join(_text(field, one) for one in value) or "(none)"
    if value in (None, ""):
        return "(empty)"
    if isinstance(field, forms.ChoiceField) and not isinstance(value, Model):
        choices: Any = field.choices
        return next((str(label) for key, label in choices if str(key) == str(value)), str(value))
    return str(value)
