"""The auditor's page: choose a period, browse its decisions, and download them."""

from datetime import date, timedelta
from itertools import islice
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from humantasks.access import names
from humantasks.exports.decisions import Decision, decisions
from humantasks.exports.downloads import download
from humantasks.exports.periods import Period, parse_period, quarter_of
from humantasks.languages import preference_of
from humantasks.outcomes import APPROVED, REJECTED, label_of
from recovery.auth.access import workspaces
from recovery.errors import Invalid
from recovery.models import DEFAULT_WORKSPACE, Role

PAGE_SIZE = 50
MOST_PAGES = 200  # a page is found by reading those before it
_TEMPLATE = "bide/inbox/export.html"


@never_cache
@require_safe
@login_required(login_url="inbox:login")
def export_page(request: HttpRequest) -> HttpResponseBase:
    asked, audited = request.GET, workspaces(request.user, Role.AUDITOR)
    usual = DEFAULT_WORKSPACE if DEFAULT_WORKSPACE in audited else next(iter(audited), "")
    if (workspace := asked.get("workspace", usual)) not in audited:
        return render(request, _TEMPLATE, {"is_refused": True}, status=403)
    zone = preference_of(request.user).time_zone or timezone.get_default_timezone_name()
    this = quarter_of(parse_period("today", time_zone=zone).first_day)
    given = {"since": this[0].isoformat(), "until": this[1].isoformat(), "time_zone": zone}
    if "since" in asked:
        given["until"] = ""
    given = {name: asked.get(name, usually) for name, usually in given.items()}
    context: dict[str, Any] = {
        **given,
        "workspace": workspace,
        "workspaces": audited,
        "presets": _presets(this, given),
    }
    try:
        period = parse_period(**given)
    except Invalid as error:
        context["errors"] = {error.field: error.extra["errors"][0]["message"]}
        return render(request, _TEMPLATE, context, status=422)
    if asked.get("format") in ("csv", "json"):
        return download(request, workspace, period, "csv" if asked["format"] == "csv" else "json")
    context |= _listing(workspace, period, asked.get("page", ""))
    named = ((getattr(one, column), key) for one, *_ in context["rows"] for column, key in one.keys.items())
    with names.preloaded(named):
        return render(request, _TEMPLATE, context)


def _presets(this: tuple[date, date], given: dict[str, str]) -> list[dict[str, Any]]:
    quarters = {_("This quarter"): this, _("Last quarter"): quarter_of(this[0] - timedelta(days=1))}
    return [
        {"label": label, **days, "is_current": days.items() <= given.items()}
        for label, (first, last) in quarters.items()
        for days in [{"since": first.isoformat(), "until": last.isoformat()}]
    ]


def _listing(workspace: str, period: Period, page: str) -> dict[str, Any]:
    number = min(max(int(page), 1), MOST_PAGES) if page.isdecimal() and len(page) < 7 else 1
    start = (number - 1) * PAGE_SIZE
    found = list(islice(decisions(workspace, period), start, start + PAGE_SIZE + 1))
    has_more = len(found) > PAGE_SIZE
    return {
        "period": period,
        "rows": [(one, *_verdict(one)) for one in found[:PAGE_SIZE]],
        "previous": number - 1,
        "next": number + 1 if has_more and number < MOST_PAGES else None,
        "is_cut": has_more and number == MOST_PAGES,
    }


def _verdict(decision: Decision) -> tuple[str, str]:
    """Its outcome in words, and the tone of that mark."""
    known = {APPROVED: (_("Approved"), "good"), REJECTED: (_("Rejected"), "bad")}
    if decision.type != "answer" and not decision.task_outcome:
        return (_("Expired") if decision.type == "timeout" else _("Cancelled")), ""
    return known.get(decision.outcome) or (label_of(decision.outcome), "warm")
