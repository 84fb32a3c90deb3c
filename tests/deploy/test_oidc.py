from hashlib import sha256

import httpx
import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.test import Client

import bide
from bide._local.processes import free_port
from config.auth import oidc
from config.auth.grants import OidcSettings
from engagement.outbox.recipients import resolve
from humantasks.models import Task
from recovery.auth.access import caller_for_key, issue_key, roles
from tests.deploy.provider import CLIENT_ID, CLIENT_SECRET, Provider
from tests.support.api import person
from tests.support.stalling import Stalling, drip_body, endless_body

ANN = {
    "sub": "u-17",
    "preferred_username": "ann",
    "email": "ann@example.com",
    "email_verified": True,
    "groups": ["Finance", "Unrelated"],
}


@pytest.fixture(scope="module")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider, settings, db):
    running_provider.person, running_provider.token, running_provider.info = dict(ANN), {}, {}
    settings.BIDE_OIDC_ISSUER = running_provider.url
    settings.BIDE_OIDC_CLIENT_ID, settings.BIDE_OIDC_CLIENT_SECRET = CLIENT_ID, CLIENT_SECRET
    settings.BIDE_OIDC_NAME = "Acme"
    settings.BIDE_OIDC_GROUPS = (
        '{"Finance": ["member", "group:finance"], "Ops": ["viewer", "Admin: eu"], "Root": "superuser"}'
    )
    return running_provider


def way_back(client, next=""):
    return httpx.get(client.get("/oidc/login/", {"next": next})["Location"]).headers["Location"]


def sign_in(next=""):
    client = Client()
    response = client.get(way_back(client, next))
    response.signed_in = "_auth_user_id" in client.session
    return response


def test_a_browser_signs_in_from_the_inbox_and_from_the_admin(provider, live_server, page):
    provider.person["groups"] = ["Finance", "Ops"]
    for address in ("/inbox/?show=done", "/admin/recovery/run/"):
        page.context.clear_cookies()
        page.goto(live_server.url + address)
        page.get_by_role("link", name="Sign in with Acme").click()
        page.wait_for_url(live_server.url + address)
    ann = User.objects.get()
    assert (ann.username, ann.email, ann.has_usable_password()) == ("ann", "ann@example.com", False)
    assert roles(ann) == {"default": "member", "eu": "admin"}
    assert [group.name for group in ann.groups.all()] == ["finance"]


def test_each_sign_in_replaces_what_the_last_one_granted(provider):
    provider.person["groups"] = ["Finance", "Root"]
    assert sign_in().signed_in
    assert User.objects.get().is_superuser
    provider.person |= {"groups": "Ops", "preferred_username": "ann.renamed"}
    assert sign_in().signed_in
    ann = User.objects.get()
    assert (ann.is_superuser, ann.is_staff, ann.groups.count()) == (False, True, 0)
    assert roles(ann) == {"default": "viewer", "eu": "admin"}

    key = issue_key(ann, "eu")
    provider.person["groups"] = []
    assert not sign_in().signed_in
    assert caller_for_key(key) is None


@pytest.mark.parametrize(
    "overage",
    [
        {"groups": ["Finance", *map(str, range(200))]},
        {"hasgroups": True},
        {"hasgroups": "true", "groups": []},
    ],
)
def test_an_overage_claim_changes_nothing_and_is_named(provider, overage):
    crowded = {"sub": "u-17", "preferred_username": "ann"} | overage
    provider.person = crowded
    assert "too many groups" in sign_in().text
    assert not User.objects.exists()
    provider.person = ANN
    sign_in()
    provider.person = crowded
    refused = sign_in()
    assert "too many groups" in refused.text and not refused.signed_in
    ann = User.objects.get()
    assert (roles(ann), ann.groups.get().name, ann.email) == ({"default": "member"}, "finance", ANN["email"])


def test_an_overage_does_not_matter_where_the_groups_are_not_needed(provider, settings):
    provider.person |= {"groups": list(map(str, range(201))), "roles": ["Finance"]}
    provider.info = {"groups": ["Finance"]}
    assert sign_in().signed_in
    provider.info, settings.BIDE_OIDC_GROUPS_CLAIM = {}, "roles"
    assert sign_in().signed_in
    settings.BIDE_OIDC_GROUPS_CLAIM, settings.BIDE_OIDC_GROUPS = "groups", '{"*": "viewer"}'
    assert sign_in().signed_in


@bide.flow
def ask_by_name(name: str) -> None:
    bide.ask("Go?", to=f"user:{name}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "kept"),
    [
        *[
            (name, name)
            for name in (
                "sean.o'brien@example.com",
                "d\u2019arcy",
                "ann_example.com#EXT#@acme.onmicrosoft.com",
                "प्रिया",
                "علی\u200cنژند",
                "山田 太郎",
                "ACME\\ann",
            )
        ],
        ("jose\u0301", "jos\xe9"),
        ("Doe, Ann", f"Doe Ann-{sha256(b'u-17').hexdigest()[:8]}"),
        ("a" * 200, f"{'a' * 141}-{sha256(b'u-17').hexdigest()[:8]}"),
    ],
)
def test_names_as_people_have_them_work_everywhere(provider, flows, client, given, kept):
    provider.person["preferred_username"] = given
    browser = sign_in().client
    user = User.objects.get(username=kept)
    assert caller_for_key(call_command("apikey", kept)).user == user
    assert [one.address for one in resolve(f"user:{kept}", "default")] == [ANN["email"]]
    bide.start(ask_by_name, {"name": kept})
    flows.settle()
    assert str(Task.objects.get().pk) in browser.get("/inbox/").text

    client.force_login(person("root", superuser=True))
    form = {"username": kept, "last_name": "Saved", "date_joined_0": "2026-01-01", "date_joined_1": "09:00"}
    for inline in ("bide_memberships", "socialaccount_set"):
        form |= {f"{inline}-TOTAL_FORMS": 0, f"{inline}-INITIAL_FORMS": 0}
    row = {"TOTAL_FORMS": 1, "INITIAL_FORMS": 1, "0-id": user.bide_memberships.get().pk, "0-user": user.pk}
    row |= {"0-workspace": "default", "0-role": "member"}
    form |= {f"bide_memberships-{name}": value for name, value in row.items()}
    path = f"/admin/auth/user/{user.pk}/change/"
    assert "A user name cannot hold" in client.post(path, form | {"username": "a,b"}).text
    saved = client.post(
        path, form | {"is_active": "on", "email": user.email, "groups": [user.groups.get().pk]}
    )
    assert saved.status_code == 302
    assert User.objects.get(username=kept).last_name == "Saved"


def test_apikey_makes_one_user_of_two_encodings_of_a_name(db):
    for name in ("o'jose\u0301", "o'jos\xe9"):
        call_command("apikey", name)
    assert User.objects.get().username == "o'jos\xe9"


def test_somebody_in_no_mapped_group_gets_no_account(provider):
    provider.person["groups"] = ["Unrelated", {"odd": 1}]
    refused = sign_in()
    assert (refused.status_code, refused.signed_in, User.objects.count()) == (403, False, 0)
    assert "None of your groups" in refused.text


def test_a_name_or_an_address_never_opens_an_existing_account(provider, client):
    local = person("ann", superuser=True, email="ann@example.com")
    refused = sign_in()
    assert not refused.signed_in
    assert "u-17" in refused.text

    client.force_login(local)
    other = User.objects.create(username="ann.smith")
    form = {
        "username": "ann.smith",
        "is_active": "on",
        "date_joined_0": "2026-01-01",
        "date_joined_1": "09:00",
    }
    for inline, rows in (("bide_memberships", 0), ("socialaccount_set", 1)):
        form |= {f"{inline}-TOTAL_FORMS": rows, f"{inline}-INITIAL_FORMS": 0}
    client.post(f"/admin/auth/user/{other.pk}/change/", form | {"socialaccount_set-0-uid": "u-17"})
    assert sign_in().client.session["_auth_user_id"] == str(other.pk)


def test_an_address_is_kept_only_if_it_is_vouched_for(provider, settings):
    del provider.person["email_verified"]
    sign_in()
    assert User.objects.get().email == ""
    settings.BIDE_OIDC_TRUST_EMAIL = True
    sign_in()
    assert User.objects.get().email == "ann@example.com"


def test_a_user_who_is_switched_off_stays_out(provider):
    sign_in()
    User.objects.update(is_active=False)
    assert not sign_in().signed_in


@pytest.mark.parametrize(
    ("answer", "claims"),
    [
        ("token", {"aud": "another-client"}),
        ("token", {"iss": "https://elsewhere.example"}),
        ("token", {"exp": 1}),
        ("info", {"sub": "somebody-else"}),
    ],
)
def test_a_token_that_does_not_fit_is_refused(provider, answer, claims):
    setattr(provider, answer, claims)
    refused = sign_in()
    assert refused.status_code in (401, 403)
    assert (refused.signed_in, User.objects.count()) == (False, 0)


def test_the_way_back_works_only_in_the_browser_that_left(provider):
    assert Client().get(way_back(Client())).status_code == 401
    assert not User.objects.exists()


@pytest.mark.parametrize("next", ["https://elsewhere.example/", "//elsewhere.example", "admin:index"])
def test_it_leads_to_no_other_site(provider, next):
    assert sign_in(next)["Location"] == "/inbox/"


def test_each_failure_names_its_cause(provider, settings, client):
    settings.BIDE_OIDC_CLIENT_SECRET = "wrong"
    assert "client id or secret" in sign_in().text
    provider.person = None
    assert "cancelled" in sign_in().text
    settings.BIDE_OIDC_ISSUER = f"http://127.0.0.1:{free_port()}"
    assert "does not answer" in client.get("/oidc/login/").text
    settings.BIDE_OIDC_ISSUER = None
    assert client.get("/oidc/login/").status_code == 404
    assert "Sign in with" not in client.get("/inbox/login/").text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"oidc_groups": "Finance=member"}, "BIDE_OIDC_GROUPS: write it as JSON"),
        ({"oidc_groups": '{"Finance": "owner"}'}, "'owner' is none of"),
        ({"oidc_issuer": "http://id.example"}, "must start with https"),
        ({"oidc_issuer": "https://id.example", "oidc_client_id": "bide"}, "needs .* BIDE_OIDC_GROUPS"),
    ],
)
def test_bad_settings_are_named(given, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        OidcSettings.read(**given)


@pytest.mark.parametrize(("script", "seconds"), [(drip_body, 0.5), (endless_body, 600)])
def test_a_provider_that_drips_or_floods_holds_no_request(provider, settings, monkeypatch, script, seconds):
    monkeypatch.setattr(oidc, "TIMEOUT", seconds)
    with Stalling(script) as server:
        settings.BIDE_OIDC_ISSUER = server.url
        assert Client().get("/oidc/login/").status_code == 502
