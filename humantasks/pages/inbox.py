"""The lists of the inbox."""

from django.contrib.auth.decorators import login_required
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from humantasks.access.permissions import unanswerable
from humantasks.kinds import is_one_click
from humantasks.models import Task
from humantasks.notifications import notices
from humantasks.pages import bulk
from humantasks.tasks import queries
from recovery.auth.access import User, workspaces
from recovery.models import Role

PAGE_SIZE = 50
TABS = {"todo": "To do", "mine": "Mine", "groups": "My groups", "done": "Done"}
SORTS = {
    "oldest": ("Oldest first", ["id"]),
    "newest": ("Newest first", ["-id"]),
    "due": ("Due soonest", ["due_at", "id"]),
    "priority": ("Highest priority", ["-priority", "id"]),
}


def _shown(user: User, tab: str) -> QuerySet[Task]:
    tasks = queries.listed().filter(workspace_id__in=workspaces(user, Role.MEMBER))
    if tab in ("mine", "groups"):
        return tasks.filter(
            queries.awaiting(user), (queries.personal if tab == "mine" else queries.of_groups)(user)
        )
    # A superuser may answer any task, and so sees them all.
    theirs = Q() if user.is_superuser else queries.addressed_to(user)
    return tasks.filter(theirs, ~queries.OPEN if tab == "done" else queries.awaiting(user))


@never_cache
@login_required(login_url="inbox:login")
def inbox(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        bulk.decide(request)
        return redirect(request.get_full_path())
    asked = request.GET
    tab = asked["show"] if asked.get("show") in TABS else "todo"
    sort = asked["sort"] if asked.get("sort") in SORTS else "oldest"
    number = int(asked["page"]) if asked.get("page", "").isdecimal() and len(asked["page"]) < 7 else 1
    start = max(number - 1, 0) * PAGE_SIZE
    tasks = _shown(request.user, tab).filter(queries.matching(asked.get("q", "")))
    # One row more says whether there is a next page. Counting them all would cost as much as reading them.
    found = list(
        tasks.order_by(*(["-closed_at"] if tab == "done" else SORTS[sort][1]))[start : start + PAGE_SIZE + 1]
    )
    page = found[:PAGE_SIZE]
    stuck, failed = set(unanswerable(page)), notices.undelivered(page)
    undecided = bulk.take_undecided(request)
    rows = [
        {
            "task": task,
            "stuck": task in stuck,
            "undelivered": task.id in failed,
            "bulk": task.is_open and is_one_click(task),
            "ticked": str(task.id) in undecided["ids"],
        }
        for task in page
    ]
    context = {
        "tabs": TABS,
        "tab": tab,
        "sorts": {name: label for name, (label, _) in SORTS.items()},
        "sort": sort,
        "words": asked.get("q", ""),
        "rows": rows,
        "bulk": any(row["bulk"] for row in rows),
        "comment": undecided["comment"] if any(row["ticked"] for row in rows) else "",
        "previous": number - 1 if number > 1 else None,
        "next": number + 1 if len(found) > PAGE_SIZE else None,
    }
    return render(request, "bide/inbox/list.html", context)
