"""The tabs, their rows, and the names in them."""

import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from humantasks.access import absences
from humantasks.access.lapsed_claims import hide_lapsed_claims
from humantasks.access.permissions import holder
from humantasks.models import Absence, Task, TaskEvent
from humantasks.pages import inbox, listing
from humantasks.tasks import assignment
from recovery.models import Membership
from tests.humantasks.helpers import YES
from tests.support.api import Api, person, signed_in

pytestmark = pytest.mark.usefixtures("db")


def named(full, **options):
    first, last = full.split()
    user = person(first.lower(), **options)
    user.first_name, user.last_name = first, last
    user.save()
    return user


def away(user, substitute):
    absences.set_absence(user, user, substitute, absences.today(), absences.today() + timedelta(days=3))


def tabs(user):
    """The titles on each tab that has any."""
    browser = signed_in(user)
    pages = {tab: browser.get("/inbox/", {"show": tab}).context for tab in listing.TABS}
    shown = {tab: page["rows"] for tab, page in pages.items() if page["tab"] == tab}
    return {tab: [row["task"].title for row in rows] for tab, rows in shown.items() if rows}


def page_of(task):
    return f"/inbox/{task.id}/"


def test_a_row_and_a_page_say_who_asked_for_what_and_how_soon(asking):
    ann, rita = named("Ann Berg", groups=["finance"]), named("Rita Roth")
    task = asking(to=["group:finance", "user:rita"], by=rita, due="3d").task
    for columns in ({}, {"process": "", "asked_by": "", "asked_key": ""}):  # as release 0.1 left them
        Task.objects.update(**columns)
        for path in ("/inbox/", page_of(task)):
            html = signed_in(ann).get(path).text
            for words in ("Asked by Rita Roth", "Asking 0", "Due in 3 days", "finance, Rita Roth"):
                assert words in html
            assert not re.search("group:|user:", html)


def test_a_list_makes_no_query_for_each_row(asking):
    ann = named("Ann Berg", groups=["finance"])
    browser, counts = signed_in(ann), []
    for names in ("AB", "CDEFG"):
        for letter in names:
            other = named(f"{letter}x Other", groups=["finance"])
            task = asking(to=["group:finance", f"user:{other.username}"], by=other).task
            assignment.claim(task, other)
        Task.objects.filter(id=task.id).update(process="")
        browser.get("/inbox/")
        with CaptureQueriesContext(connection) as queries:
            assert f"Claimed: {letter}x Other" in browser.get("/inbox/").text
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_counts_stop_at_their_bound(asking, monkeypatch):
    browser = signed_in(person("ann", groups=["finance"]))
    asking(), asking(), asking(to="user:ann")
    monkeypatch.setattr(listing, "MOST_COUNTED", 2)
    counts = {tab["name"]: tab["count"] for tab in browser.get("/inbox/").context["tabs"]}
    assert counts == {"todo": "2+", "mine": "1", "groups": "2", "waiting": "0", "done": "0"}


@pytest.mark.slow
def test_a_first_approval_waits_for_others_and_is_then_done_for_all_who_had_a_part(asking):
    ann, bob, deputy = person("ann", groups=["finance"]), person("bob", groups=["finance"]), person("deputy")
    task = asking(quorum=2).task
    assignment.delegate(task, ann, "deputy")
    assert "waiting" in tabs(ann)
    signed_in(deputy).post(page_of(task), YES)
    assert tabs(ann) == tabs(deputy) == {"waiting": ["Pay?"]}
    assert "deputy (for ann) approved (1 of 2)." in signed_in(ann).get(page_of(task)).text
    signed_in(bob).post(page_of(task), YES)
    ann.groups.clear()
    assert tabs(ann) == tabs(deputy) == tabs(bob) == {"done": ["Pay?"]}


def test_only_admins_have_the_stuck_tasks_and_only_of_their_workspaces(asking, monkeypatch):
    person("root", role="member", workspace="other")
    ann, root = person("ann", groups=["finance"]), person("root", role="admin")
    asking("fine"), asking("stuck", quorum=2), asking("foreign", "group:nobody", workspace="other")
    assert tabs(root) == {"stuck": ["stuck"]}
    assert "stuck" not in tabs(ann)
    assert signed_in(root).get("/inbox/").context["tabs"][-1]["count"] == "1"
    monkeypatch.setattr(listing, "MOST_CHECKED", 1)
    assert signed_in(root).get("/inbox/").context["tabs"][-1]["count"] == ""


def test_deciding_all_of_the_last_page_leads_to_the_page_before(asking, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE_SIZE", 2)
    browser, tasks = signed_in(person("ann", groups=["finance"])), [asking(one).task for one in "abcde"]
    after = browser.post("/inbox/?page=3", YES | {"task": tasks[-1].id}, follow=True)
    for page in (after, browser.get("/inbox/?page=999")):
        assert [row["task"].title for row in page.context["rows"]] == ["c", "d"]
        assert (page.context["previous"], page.context["next"]) == (1, None)


def test_the_next_task_follows_the_order_of_the_list_and_skips_a_colleagues(asking):
    browser, bob = signed_in(person("ann", groups=["finance"])), person("bob", groups=["finance"])
    first, claimed, third, _ = (asking(one).task for one in "abcd")
    assignment.claim(claimed, bob)
    html = browser.post(f"{page_of(third)}?sort=newest", YES, follow=True).text
    assert re.search(r'href="([^"]*)"[^>]*>Next task', html)[1] == f"{page_of(first)}?sort=newest"


def test_a_substitute_has_the_tasks_that_they_could_answer_for_the_absent(asking):
    max, sam = named("Max Muster", groups=["finance"]), named("Sam Sand")
    person("max", workspace="other")
    own = asking("own", "user:max").task
    asking("shared"), asking("foreign", workspace="other")
    asking("not max", exclude="max"), asking("not sam", exclude="sam")
    asking("sam's request", by=sam, self_approval=False)
    assert tabs(sam) == {}
    away(max, sam)
    assert tabs(sam) == {"todo": ["own", "shared"], "mine": ["own"], "groups": ["shared"]}
    assert [one["title"] for one in Api(sam).get("/human-tasks", filter="mine").json()["items"]] == [
        "shared",
        "own",
    ]
    browser = signed_in(sam)
    assert browser.get("/inbox/").text.count("for Max Muster") == 2
    assert "You answer this task for Max Muster, who is away." in browser.get(page_of(own)).text
    assert "Sam Sand (for Max Muster) approved." in browser.post(page_of(own), YES, follow=True).text
    assignment.claim(Task.objects.get(title="shared"), sam)
    Absence.objects.all().delete()
    assert tabs(sam) == {"done": ["own"]}


def test_a_lapsed_claim_is_hidden_exactly_when_it_holds_nobody_up(asking):
    ann, bob, cy, max = (person(name, groups=["finance"]) for name in ("ann", "bob", "cy", "max"))
    sam, root, _ = person("sam"), person("root", superuser=True), person("deputy")
    away(max, sam)
    for user in (ann, bob, sam, root):
        assignment.claim(asking(user.username).task, user)
    assignment.delegate(asking("deputy").task, cy, "deputy")
    Task.objects.filter(title="bob").update(claimed_key="")
    ann.is_active = False
    changes = [
        lambda: None,
        ann.save,
        Membership.objects.filter(user=bob).delete,
        cy.groups.clear,
        Absence.objects.all().delete,
    ]
    for lapsed, change in enumerate(changes):
        change()
        held = {task.title for task in Task.objects.all() if holder(task)}
        hide_lapsed_claims(tasks := list(Task.objects.all()))
        assert {task.title for task in tasks if task.claimed_by} == held and len(held) == 5 - lapsed
    assert re.findall(r"Claimed: (\w+)", signed_in(max).get("/inbox/").text) == ["root"]


def test_the_history_names_the_account_that_acted_and_reads_old_entries(asking):
    ann, bob = named("Ann Berg", groups=["finance"]), named("Bob Stein", groups=["finance"])
    task = asking().task
    assignment.change(task, ann, {"priority": "high", "due": "2040-01-01T09:00Z"})
    TaskEvent.objects.create(task=task, action="escalated", detail="to group:board")
    for user, name in ((ann, "anna"), (bob, "ann")):
        user.username = name
        user.save()
    assert [one["text"] for one in signed_in(bob).get(page_of(task)).context["events"]] == [
        "Bide opened the task for finance.",
        "Ann Berg set it to “High priority”.",
        "Ann Berg changed the due date to Jan. 1, 2040, 9 a.m. UTC.",
        "Bide escalated it to board",
    ]


def test_an_auditor_is_led_to_the_audit_page(client):
    page = signed_in(person("audra", role="auditor")).get("/inbox/", follow=True)
    assert page.redirect_chain == [("/inbox/export/", 302)] and ">Audit</a>" in page.text
    assert ">Audit</a>" not in signed_in(person("ann")).get("/inbox/").text


def test_a_bulk_decision_shows_no_title_to_somebody_who_may_not_read_it(asking):
    task, eve = asking("Salaries", "group:board").task, signed_in(person("eve"))
    for path, field in (("/inbox/confirm/", f"tick-{task.id}"), ("/inbox/", "task")):
        html = eve.post(path, YES | {field: task.id}, follow=True).text
        assert "no longer exists" in html and "Salaries" not in html and "board" not in html
