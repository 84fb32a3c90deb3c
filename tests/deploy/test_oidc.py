import httpx
import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.test import Client

from bide._local.processes import free_port
from config.auth import oidc
from config.auth.grants import OidcSettings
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
