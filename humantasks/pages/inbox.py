"""The lists of the inbox."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from humantasks.access import kept_input, names
from humantasks.pages import bulk
from humantasks.pages.listing import PAGE_SIZE, Listing
from humantasks.pages.rows import people_in
from recovery.auth.access import workspaces
from recovery.models import Role


@kept_input.signed_in()
def inbox(request: HttpRequest) -> HttpResponse:
    user = request.user
    if request.method == "POST":
        bulk.decide(request)
        return redirect(request.get_full_path())
    if not workspaces(user, Role.MEMBER) and workspaces(user, Role.AUDITOR):
        return redirect("inbox:export")
    listing = Listing(user, request.GET, PAGE_SIZE)
    ticked, comment = bulk.take_undecided(request)
    for row in (rows := listing.rows):
        row["bulk"] &= listing.tab not in ("waiting", "stuck")
        row["ticked"] = row["task"].id in ticked
    context = listing.context() | {
        "bulk": any(row["bulk"] for row in rows),
        "comment": comment if any(row["ticked"] for row in rows) else "",
        "stamp": kept_input.stamp(request, request.path),
    }
    # With the reader among them, the names take one query whoever the rows name.
    with names.preloaded([(user.get_username(), ""), *people_in(rows)]):
        return render(request, "bide/inbox/list.html", context)
