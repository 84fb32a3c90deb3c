import re
from collections.abc import Iterable
from datetime import datetime

from django import template
from django.templatetags.static import static
from django.urls import NoReverseMatch
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.text import capfirst
from django.utils.translation import gettext, ngettext

from humantasks.access import names
from humantasks.languages import moment_in_words
from recovery.admin_site.assets import asset_url
from recovery.auth.access import User, role_opens_admin, workspaces
from recovery.base.admin_sites import admin_url, shares_site
from recovery.models import Role
from recovery.runs.extension import FLOWS

_CELL = re.compile("<td>(.*?)</td>")

register = template.Library()

register.filter("full_name", names.full_name)


@register.filter
def person(name: str, key: str) -> str:
    """The full name for a saved user name and its key. For a list, render inside `names.preloaded`."""
    return names.person_name(name or "", key or "")


@register.filter
def assignees(to: Iterable[str]) -> str:
    return names.assignee_names(to or ())


@register.filter
def process(flow: str) -> str:
    """A flow's title, or else its name in words."""
    own = {"bide.ask": gettext("Single question"), "bide.proposal": gettext("Agent's proposal")}
    if title := flow in FLOWS and FLOWS[flow].title:
        return gettext(title)
    return own.get(flow) or str(capfirst(flow.replace("_", " ").replace("-", " ").strip()))


register.filter(names.ending)


@register.filter
def is_auditor(user: User) -> bool:
    return bool(workspaces(user, Role.AUDITOR))


@register.filter
def opens_admin(user: User) -> bool:
    return bool(user.is_staff or (role_opens_admin() and workspaces(user, Role.ADMIN)))


@register.simple_tag
def admin_font() -> str:
    """The admin's typeface, which comes with its theme."""
    font = "unfold/fonts/inter/styles.css"
    try:
        return format_html(
            '<link rel="stylesheet" href="{}">', static(font) if shares_site() else asset_url(font)
        )
    except NoReverseMatch:
        return ""


@register.simple_tag
def admin_home() -> str:
    """The address of Bide's admin, or "" if the project does not route it."""
    try:
        return admin_url("index")
    except NoReverseMatch:
        return ""


@register.filter
def when(moment: datetime) -> SafeString:
    """Render a <time> element in the page's language. The page's script moves it to the browser's zone."""
    text = moment_in_words(moment)
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(timespec="seconds"), text)


@register.filter
def how_soon(due: datetime) -> str:
    left = (due - timezone.now()).total_seconds()
    minutes = max(round(abs(left) / 60), 1)
    if minutes < 60:
        count = minutes
        ahead = ngettext("Due in %(count)d minute", "Due in %(count)d minutes", count)
        behind = ngettext("Overdue by %(count)d minute", "Overdue by %(count)d minutes", count)
    elif (count := round(minutes / 60)) < 48:
        ahead = ngettext("Due in %(count)d hour", "Due in %(count)d hours", count)
        behind = ngettext("Overdue by %(count)d hour", "Overdue by %(count)d hours", count)
    else:
        count = round(minutes / 60 / 24)
        ahead = ngettext("Due in %(count)d day", "Due in %(count)d days", count)
        behind = ngettext("Overdue by %(count)d day", "Overdue by %(count)d days", count)
    return (ahead if left > 0 else behind) % {"count": count}


def _is_long(html: str) -> bool:
    return len(re.sub("<[^>]*>", "", html)) > 30


@register.filter
def markdown(text: str) -> SafeString:
    """Render Markdown, with raw HTML as text and no images, which would tell a host who is reading."""
    import nh3
    from markdown_it import MarkdownIt

    html = MarkdownIt("js-default").disable("image").render(text)
    html = nh3.clean(html, url_schemes={"http", "https", "mailto"})
    # A wide table scrolls, and by keyboard only if it can take the focus. Only its long cells wrap.
    html = _CELL.sub(lambda cell: f'<td class="prose">{cell[1]}</td>' if _is_long(cell[1]) else cell[0], html)
    return mark_safe(html.replace("<table>", '<table tabindex="0">'))
