"""The Admin role opens the admin of Bide's own service, however it was given, and only while it is held."""

import io

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

from config.auth.grants import Grants
from recovery.models import Membership
from tests.support.api import person
from tests.support.browser import PASSWORD


def signs_in(name):
    client = Client()
    answer = client.post("/admin/login/?next=/admin/", {"username": name, "password": PASSWORD})
    return client, answer


@pytest.mark.parametrize(
    "give",
    [
        lambda ann: Membership.objects.filter(user=ann).update(role="admin"),  # as one that is stored already
        lambda ann: call_command("apikey", "ann", role="admin", stdout=io.StringIO()),
    ],
)
def test_the_role_opens_the_admin_for_as_long_as_it_is_held(db, give):
    ann = person("ann")
    assert "needs the Admin role" in signs_in("ann")[1].text
    give(ann)
    client, answer = signs_in("ann")
    assert answer.url == "/admin/"
    assert client.get("/admin/recovery/membership/").status_code == 200
    assert 'href="/admin/"' in client.get("/inbox/").text

    Membership.objects.update(role="member")
    assert client.get("/admin/recovery/run/").url.startswith("/admin/login/")
    assert 'href="/admin/"' not in client.get("/inbox/").text


def test_single_sign_on_opens_the_admin_until_it_takes_the_role_away(db):
    Grants.of(["admin"]).give_to(ann := person("ann"))
    client, _ = signs_in("ann")
    assert client.get("/admin/recovery/membership/").status_code == 200
    Grants.of(["member"]).give_to(ann)
    assert client.get("/admin/recovery/run/").url.startswith("/admin/login/")


def test_in_a_host_project_the_command_says_that_it_opens_the_hosts_admin(db, monkeypatch):
    monkeypatch.setattr(admin.site, "opens_to_admin_role", False)
    said = io.StringIO()
    call_command("apikey", "ann", role="admin", stdout=io.StringIO(), stderr=said)
    assert User.objects.get().is_staff
    assert "opens this project's admin site" in said.getvalue()
