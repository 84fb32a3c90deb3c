"""Onboarding, keys, and whose names a workspace's admin sees."""

import re
from datetime import timedelta

import pytest
from allauth.socialaccount.models import SocialAccount
from django.contrib import admin
from django.contrib.auth.models import Group, Permission, User
from django.core.management import CommandError, call_command
from django.test import Client
from django.urls import reverse
from django.utils import timezone

import bide
from humantasks.access.absences import set_absence, today
from humantasks.models import SlackAccount
from recovery.auth.access import caller_for_key, issue_key, roles
from recovery.auth.feature_gates import Gate
from recovery.deadlines import queues
from recovery.errors import Invalid
from recovery.models import ApiKey, Membership
from recovery.transfers.models import Conversation
from tests.support.api import person, signed_in
from tests.support.forms import Page

ADD_USER, KEYS, MEMBERSHIPS = (
    "/admin/auth/user/add/",
    "/admin/recovery/apikey/",
    "/admin/recovery/membership/",
)
SECRET = dict.fromkeys(["password1", "password2"], "seven green kettles")


def test_one_screen_onboards_an_admin(root):
    finance = Group.objects.create(name="finance")
    given = {"username": "ann", "first_name": "Ann", "email": "ann@example.com", "groups": [finance.pk]}
    Page(root, ADD_USER).submit(**given, **SECRET, **{"bide_memberships-0-role": "admin"})
    ann = User.objects.get(username="ann", first_name="Ann", email="ann@example.com", groups=finance)
    assert (roles(ann), ann.is_staff) == ({"default": "admin"}, False)
    credentials = {"username": "ann", "password": SECRET["password1"]}
    assert Client().post("/admin/login/?next=/admin/", credentials).url == "/admin/"


def test_a_membership_left_at_its_defaults_is_saved(root):
    Page(root, ADD_USER).submit(username="ann", **SECRET)
    assert roles(User.objects.get(username="ann")) == {"default": "member"}
    bob = User.objects.create(username="bob")
    row = {"TOTAL_FORMS": 1, "0-workspace": "default", "0-role": "member"}
    page = Page(root, f"/admin/auth/user/{bob.pk}/change/")
    page.submit(**{f"bide_memberships-{name}": value for name, value in row.items()})
    assert roles(bob) == {"default": "member"}


def test_a_colleague_is_added_for_single_sign_on_or_is_said_to_have_no_way_in(root):
    subject = {"socialaccount_set-TOTAL_FORMS": 1, "socialaccount_set-0-uid": "u-17"}
    Page(root, ADD_USER).submit(username="ann", usable_password="false", **subject)
    assert not SocialAccount.objects.get(uid="u-17", provider="oidc").user.has_usable_password()
    assert (
        "bob has no password or" in Page(root, ADD_USER).submit(username="bob", usable_password="false").text
    )


def test_a_workspaces_admin_adds_an_account_by_its_whole_name_or_address(db):
    olga = signed_in(person("olga", "admin"))
    eve, _ = person("eve", workspace="other"), person("sam", workspace="other", email="sam@example.com")
    for guess in ("ev", eve.pk):
        assert "No account has" in Page(olga, f"{MEMBERSHIPS}add/").submit(user=guess).text
    for typed in (" Eve ", "SAM@example.com"):
        Page(olga, f"{MEMBERSHIPS}add/").submit(user=typed)
    assert Membership.objects.filter(workspace="default").count() == 3
    assert olga.get(ADD_USER).status_code == 403


def test_the_permission_to_add_users_gives_no_more_than_ones_own_roles(db):
    olga = signed_in(person("olga", "admin", workspace="eu"), "add_user")
    mighty = Group.objects.create(name="mighty")
    mighty.permissions.add(Permission.objects.get(codename="change_user"))
    for more in ({"groups": [mighty.pk]}, {"bide_memberships-0-workspace": "default"}):
        Page(olga, ADD_USER).submit(username="ann", **SECRET, **{"bide_memberships-0-workspace": "eu"} | more)
        assert not User.objects.filter(username="ann").exists()
    subject = {"socialaccount_set-TOTAL_FORMS": 1, "socialaccount_set-0-uid": "u-17"}
    given = {"bide_memberships-0-workspace": "eu", "is_superuser": True, **subject}
    assert Page(olga, ADD_USER).submit(username="ann", **SECRET, **given).status_code == 200
    assert roles(User.objects.get(username="ann")) == {"eu": "member"}
    assert not SocialAccount.objects.exists()


def test_a_host_projects_admin_is_not_opened_by_the_role(root, monkeypatch):
    monkeypatch.setattr(admin.site, "opens_to_admin_role", False)
    ann = User.objects.create(username="ann")
    assert "without Staff status" in Page(root, f"{MEMBERSHIPS}add/").submit(user=ann.pk, role="admin").text
    assert not User.objects.get(username="ann").is_staff


def test_staff_status_that_outlives_the_role_is_pointed_out(root):
    ann, _ = person("ann", "admin"), person("olga", "admin")
    User.objects.update(is_staff=True)
    page = Page(root, f"{MEMBERSHIPS}{Membership.objects.get(user=ann).pk}/change/")
    assert "ann still has Staff status" in page.submit(role="member", _despite_dependents=True).text


@pytest.mark.slow
@pytest.mark.parametrize("with_permissions", [False, True])
def test_no_screen_names_another_workspaces_people(flows, with_permissions):
    @bide.flow
    def errand() -> str:
        return bide.ask("Go?", to="group:finance", escalate={"4h": "user:zed-deputy"}).outcome

    olga, both = person("olga", "admin", ["finance"]), person("both", groups=["finance"])
    person("both", workspace="other")
    boss = person("zed-boss", "admin", ["finance"], "other", superuser=True, email="zed@example.com")
    deputy = person("zed-deputy", groups=["finance"], workspace="other")
    User.objects.create(username="zed-nowhere")
    flows.start(errand, workspace="other")

    @bide.flow
    def misspelt() -> str:
        return bide.ask("Go?", to=["user:zeddeputy", "group:deputies"]).outcome

    deputy.groups.create(name="deputies")
    flows.start(misspelt)  # whose page explains why nobody can answer
    for user in (both, boss):
        set_absence(boss, user, deputy, today(), today())
        SlackAccount.objects.create(user=user, member_id=f"U{user.pk}")
    Conversation.objects.create(object_id="1", name="zed-chat", user=deputy)
    queues.pause(["io"], by="zed-boss")
    Gate.KNOWLEDGE_LIFECYCLE_WAITS.switch(False, "zed-boss")
    everything = Permission.objects.values_list("codename", flat=True)
    client = signed_in(olga, *(everything if with_permissions else ()))

    urls = ["/admin/", "/admin/search/?s=e&extended=1"]
    for model in admin.site._registry:
        name = model._meta
        base = reverse(f"admin:{name.app_label}_{name.model_name}_changelist")
        urls += [base, f"{base}?q=e", f"{base}add/"]
        for pk in model._default_manager.values_list("pk", flat=True)[:6]:
            urls += [f"{base}{pk}/{page}/" for page in ("change", "history", "delete")]
        lookup = f"/admin/autocomplete/?app_label={name.app_label}&model_name={name.model_name}&field_name="
        urls += [lookup + field.name for field in name.fields if field.related_model is User]
    pages = {url: client.get(url) for url in urls}
    assert [url for url, page in pages.items() if re.search(r"\bzed[-@]", page.text)] == []
    assert all(page.status_code < 500 for page in pages.values())
    assert "both" in pages["/admin/humantasks/absence/"].text
    assert "zed-deputy" in signed_in(boss).get("/admin/humantasks/absence/").text


def test_keys_are_found_by_what_one_has_of_them(root):
    ann, bob = person("ann", email="a.smith@example.com"), person("bobby-tables")
    for text in (
        ann.key,
        f" Bearer {ann.key}\n",
        ann.key[:11] + "…",
        ann.key[:20],
        ann.key[5:11],
        "a.smith@",
    ):
        assert [key.user for key in root.get(KEYS, {"q": text}).context["cl"].result_list] == [ann], text
    assert [key.user for key in root.get(KEYS, {"q": "BOBBY-T"}).context["cl"].result_list] == [bob]


def test_a_key_is_revoked_on_its_page_and_only_once(root):
    ann = person("ann")
    key = ApiKey.objects.get(user=ann)
    url = f"{KEYS}{key.pk}/do/revoke/"
    assert url in root.get(f"{KEYS}{key.pk}/change/").text
    assert "of ann in default is revoked" in Page(root, url).submit().text
    assert caller_for_key(ann.key) is None
    again = root.post(KEYS, {"action": "revoke", "_selected_action": [key.pk]}, follow=True)
    assert [message.level_tag for message in again.context["messages"]] == ["warning"]
    assert "Already revoked" in call_command("revoke", ann.key)


def test_a_new_keys_page_says_whose_it_is_and_a_reload_mints_no_other(root):
    ann, page = person("ann", workspace="eu"), Page(root, f"{KEYS}add/")
    assert "New API key of ann in eu" in page.submit(user=ann.pk, workspace="eu").text
    assert not re.search(r"bide_[\w-]{43}", page.submit(user=ann.pk, workspace="eu").text)
    assert ApiKey.objects.filter(user=ann).count() == 2


def test_an_expiry_in_the_past_is_refused(root):
    user = User.objects.get()
    given = {"user": user.pk, "expires_at_0": "2020-01-01", "expires_at_1": "09:00"}
    assert "in the past" in Page(root, f"{KEYS}add/").submit(**given).text
    with pytest.raises(CommandError, match="in the future"):
        call_command("apikey", "ann", "--expires=0")
    with pytest.raises(Invalid, match="in the future"):
        issue_key(user, "default", expires=timezone.now() - timedelta(days=1))
    assert ApiKey.objects.count() == User.objects.count() == 1


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda: None, "active"),
        (lambda: User.objects.update(is_active=False), "user deactivated"),
        (lambda: Membership.objects.all().delete(), "not a member"),
        (lambda: (Membership.objects.all().delete(), User.objects.update(is_superuser=True)), "active"),
        (lambda: ApiKey.objects.update(expires_at=timezone.now()), "expired"),
    ],
)
def test_a_key_is_active_only_if_it_works(db, change, state):
    ann = person("ann")
    change()
    assert ApiKey.objects.get().state == state
    assert bool(caller_for_key(ann.key)) == (state == "active")
