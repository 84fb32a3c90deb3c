"""Assignees and accounts at international domains."""

from importlib import import_module

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.db import connection

from engagement.models import Message
from humantasks.access.assignees import digested_assignees
from humantasks.access.links import issue_link
from humantasks.models import Task
from recovery.transfers.recipients import parse_recipient, with_email
from tests.humantasks.helpers import YES, link_in
from tests.support.api import person, signed_in

SHARP, PUNY, PLAIN = "ann@straße.example", "ann@xn--strae-oqa.example", "ann@strasse.example"
SPELLINGS = [SHARP, "Ann@STRAẞE.Example", PUNY.upper(), f" {SHARP} ", f"Doe, Ann <{SHARP}>"]


def migrate():
    with connection.schema_editor() as editor:
        import_module("humantasks.migrations.0007_bar_accounts_addresses").bar(apps, editor)


def link_for(task, address):
    return "/answer/" + issue_link(task.run_id, task, address)[1].rpartition("/")[2]


def test_an_outsiders_link_goes_to_the_domain_that_was_named(asking, client):
    person("other", email=PLAIN)
    task = asking(to=SHARP).task
    message = Message.objects.get()
    assert (task.to, message.recipient) == ([PUNY], PUNY)
    client.post(link_in(message.content), YES)
    assert Task.objects.get().answered_by == PUNY


@pytest.mark.parametrize("stored", SPELLINGS)
def test_an_account_signs_in_however_its_address_is_spelt(asking, stored):
    ann, other = person("ann", email=stored), person("other", email=PLAIN)
    task = asking(to=[SHARP, PUNY]).task
    message = Message.objects.get()
    assert (message.recipient, link_in(message.content)) == (PUNY, f"/inbox/{task.id}/")
    assert signed_in(other).post(f"/inbox/{task.id}/", YES).status_code == 404
    assert str(task.id) in signed_in(ann).get("/inbox/?show=mine").text
    signed_in(ann).post(f"/inbox/{task.id}/", YES)
    assert Task.objects.get().answered_by == "ann"
    assert list(with_email(parse_recipient(f"mailto:{SHARP}"))) == list(with_email(PUNY)) == [ann]


def test_neither_a_closed_account_nor_the_requester_gets_a_link(asking, client):
    User.objects.create_user("ann", SHARP, is_active=False)
    bo = person("bo", email="bo@bücher.example")
    task = asking(to=[SHARP, "bo@Bücher.example"], by=bo, self_approval=False).task
    assert not Message.objects.exists()
    User.objects.filter(username="ann").delete()
    assert client.post(link_for(task, PUNY), YES).status_code == 403


def test_a_look_alike_of_an_account_is_an_outsider_like_any_other(asking, client):
    ann = person("ann", email=SHARP, groups=["finance"])
    task = asking(to=[PLAIN, "group:finance"], quorum=2).task
    client.post(link_in(Message.objects.get(recipient=PLAIN).content), YES)
    signed_in(ann).post(f"/inbox/{task.id}/", YES)
    assert Task.objects.get().outcome == "approved"


@pytest.mark.parametrize(
    ("account", "stored"), [(SHARP, PLAIN), ("a@bücher.example", "a@xn--bcher-kva.example")]
)
def test_a_link_that_the_first_release_sent_for_an_account_stops_working(
    asking, flows, client, account, stored
):
    task = asking(to=[stored, "cy@example.com"]).task
    later = asking(to="group:finance", escalate={"1h": stored}).task
    person("ann", email=account)
    migrate()
    User.objects.all().delete()
    flows.advance("2h")
    assert client.post(link_for(task, stored), YES).status_code == 403
    assert not Message.objects.filter(about=later.id).exists()
    assert client.post(link_for(task, "cy@example.com"), YES).status_code == 200


def test_who_answered_through_such_a_link_cannot_answer_again(asking, client):
    task = asking(to=[PLAIN, "group:finance"], quorum=2).task
    client.post(link_for(task, PLAIN), YES)
    ann = person("ann", email=SHARP, groups=["finance"])
    migrate()
    assert "already answered" in signed_in(ann).post(f"/inbox/{task.id}/", YES).text
    assert Task.objects.get().approvals == 1


def test_a_digest_covers_the_assignees_as_the_first_release_spelt_them():
    to = [
        "User: bo",
        f"Ann <{SHARP}>",
        PLAIN,
        "cy@οδός.example",
        "di@a\u200db.example",
        "ed@example.com (Ed)",
    ]
    assert digested_assignees(to) == [
        PLAIN,
        "cy@xn--pxavn9a.example",
        "di@ab.example",
        "ed@example.com",
        "user:bo",
    ]
