import hashlib
import hmac
import json
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from django.test import Client
from standardwebhooks import Webhook

from sync.models import Repository
from tests.support.api import person

ADMIN = "/admin/sync"


@pytest.fixture
def admin(api):
    return api("root", role="admin")


def test_a_repository_from_adding_to_deleting(admin, origin, flows):
    revision = origin.commit({"src/a.py": "def refund_order(): ..."})
    added = admin.post("/repos", {"name": "handbook", "url": str(origin.path), "branch": "main"})
    assert (added.status_code, added.json()["status"]) == (201, "pending")
    at = f"/repos/{added.json()['id']}"
    flows.settle()

    state = admin.get(at).json()
    expected = {
        "status": "ok",
        "consecutive_failures": 0,
        "backoff_multiplier": 1,
        "effective_cadence_ms": 1_800_000,
        "last_ingested_rev": revision,
        "access_readiness": "ready",
        "stop_reason": None,
        "recovery_state": None,
    }
    assert {name: state[name] for name in expected} == expected
    assert "webhook_secret" not in state
    assert (
        admin.get("/deployment-state").json()["repositories"]
        == admin.get("/repos").json()["items"]
        == [state]
    )
    [hit] = admin.get("/search", q="refundOrder").json()["items"]
    assert (hit["path"], hit["lines"], hit["revision"]) == ("src/a.py", [1, 1], revision)

    assert admin.post("/repos", {"name": " Handbook", "url": str(origin.path)}).status_code == 409
    assert admin.post(f"{at}/sync").status_code == 202
    disabled = admin.client.patch(f"/api/v1{at}", {"enabled": False}, "application/json")
    assert (disabled.json()["status"], admin.post(f"{at}/sync").status_code) == ("disabled", 409)
    assert admin.delete(at).status_code == 204
    assert (admin.get(at).status_code, admin.get("/search", q="refund").json()["items"]) == (404, [])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("name", " "),
        ("name", "a\0"),
        ("url", "ext::true"),
        ("branch", "a b"),
        ("host_key", "junk"),
        ("brnch", "x"),
    ],
)
def test_a_bad_field_is_named(admin, origin, field, value):
    answer = admin.post("/repos", {"name": "a", "url": str(origin.path), field: value})
    assert (answer.status_code, answer.json()["errors"][0]["field"]) == (422, field)


def test_roles_and_workspaces_hold(api, origin, track):
    origin.commit({"a": "needle"})
    at = f"/repos/{track(origin).id}"
    viewer, member = api("vi", role="viewer"), api("me", role="member")
    assert [viewer.get(at).status_code, viewer.post(f"{at}/sync").status_code] == [200, 403]
    assert [member.delete(at).status_code, member.post("/repos", {"name": "a", "url": "b"}).status_code] == [
        403
    ] * 2
    other = api("ot", role="admin", workspace="other")
    assert {answer.status_code for answer in (other.get(at), other.post(f"{at}/sync"), other.delete(at))} == {
        404
    }
    assert other.get("/search", q="needle").json()["items"] == []
    assert other.get("/deployment-state").json()["repositories"] == []


def github(body, secret, event="push"):
    signature = hmac.new(secret.encode(), body.encode(), hashlib.sha256).hexdigest()
    return {"X-GitHub-Event": event, "X-Hub-Signature-256": f"sha256={signature}"}


def gitlab_token(body, secret):
    return {"X-Gitlab-Event": "Push Hook", "X-Gitlab-Token": secret}


def gitlab_signed(body, secret):
    now = datetime.now(UTC)
    signed = {"webhook-id": "1", "webhook-signature": Webhook(secret).sign("1", now, body)}
    return {"X-Gitlab-Event": "Push Hook", "webhook-timestamp": str(int(now.timestamp())), **signed}


@pytest.fixture
def hook(admin, origin, flows):
    origin.commit({"a": "one"})
    added = admin.post("/repos", {"name": "handbook", "url": str(origin.path)}).json()
    flows.settle()

    def deliver(body, sign, secret=added["webhook_secret"], **options):
        path, headers = urlsplit(added["webhook_url"]).path, sign(body, secret, **options)
        answer = Client(enforce_csrf_checks=True).post(path, body, "application/json", headers=headers)
        flows.settle()
        return answer.json().get("outcome", answer.status_code)

    return deliver


@pytest.mark.parametrize("sign", [github, gitlab_token, gitlab_signed])
def test_only_a_signed_push_brings_the_sync_forward(hook, origin, sign):
    revision = origin.commit({"a": "two"})
    body = json.dumps({"ref": "refs/heads/main", "after": revision})
    assert hook(body, sign, "whsec_d3Jvbmc=") == hook(body, lambda *_: {"X-GitHub-Event": "push"}) == 401
    assert Repository.objects.get().last_ingested_rev != revision
    assert hook(body, sign) == "scheduled"
    assert Repository.objects.get().last_ingested_rev == revision
    assert hook(body, sign) == "ignored"


def test_pushes_as_they_really_arrive(hook):
    push = {"ref": "refs/heads/main", "after": "1" * 40}
    assert hook(urlencode({"payload": json.dumps(push)}), github) == "scheduled"
    assert hook(json.dumps(push | {"commits": "x" * 9_000_000}), github) == "scheduled"
    assert hook(json.dumps(push | {"ref": "refs/tags/main"}), github) == "ignored"
    assert hook("{}", github, event="ping") == "ignored"
    assert [hook(body, github) for body in ("[]", "junk", "x" * 27_000_000)] == [400, 400, 413]


def test_the_admin_adds_explains_edits_and_searches(client, origin, provider, flows):
    client.force_login(person("root", role="admin", superuser=True))
    origin.commit({"<b>.html": "<script>needle</script>"})
    form = {"name": "handbook", "url": "ext::true", "workspace": "default", "credential": "s3cret"}
    refused = client.post(f"{ADMIN}/repository/add/", form).text
    assert ("Write https://host/path" in refused, "s3cret" in refused) == (True, False)
    provider.fail()
    form["url"] = str(origin.path)
    page = client.post(f"{ADMIN}/repository/add/", form).url
    assert "data-changing" in client.get(page).text
    flows.advance("31s")
    assert "data-changing" not in client.get(page).text
    for url in (page, f"{ADMIN}/repository/"):
        assert "The last probe failed too. The embedding provider answered 503." in client.get(url).text
    assert "The last probe failed." in client.get(f"{ADMIN}/episode/").text

    provider.repair()
    client.post(f"{ADMIN}/episode/", {"action": "probe"})
    flows.settle()
    found = client.get(f"{ADMIN}/chunk/", {"q": "needle"}).text
    assert ("&lt;script&gt;<mark>needle" in found, "<b>.html" in found) == (True, False)
    assert "There is no repository" in client.get(f"{ADMIN}/chunk/", {"q": "needle", "repo": "other"}).text

    client.post(page.replace("change/", "do/edit/"), form | {"name": "renamed", "credential": ""})
    assert (Repository.objects.get().name, Repository.objects.get().credential) == ("renamed", "s3cret")
    client.post(page.replace("change/", "do/delete/"))
    assert not Repository.objects.exists()


def test_the_admin_keeps_to_roles_and_workspaces(client, origin, track):
    origin.commit({"ours.txt": "needle"})
    repo = track(origin)
    page = f"{ADMIN}/repository/{repo.id}/change/"

    def sign_in(name, **options):
        user = person(name, **options)
        user.is_staff = True
        user.save()
        client.force_login(user)

    sign_in("vi", role="viewer")
    shown = client.get(page).text
    assert ("It is indexed at" in shown, repo.row.webhook_secret in shown) == (True, False)
    assert client.post(page.replace("change/", "do/sync/")).status_code == 403
    assert client.get(f"{ADMIN}/repository/add/").status_code == 403
    sign_in("ot", role="admin", workspace="other")
    assert client.get(page).status_code == 404
    assert "ours.txt" not in client.get(f"{ADMIN}/chunk/", {"q": "needle", "workspace": "default"}).text


def gogs(body, secret):
    """Gogs, Gitea and Forgejo sign the JSON, also where they send it in a form."""
    payload = parse_qs(body)["payload"][0] if body.startswith("payload=") else body
    signature = hmac.new(secret.encode(), payload.encode(), hashlib.sha256).hexdigest()
    return {"X-Github-Event": "push", "X-Gogs-Event": "push", "X-Gogs-Signature": signature}


def gitea(body, secret):
    headers = gogs(body, secret)
    signature = headers["X-Gogs-Signature"]
    return headers | {"X-Gitea-Signature": signature, "X-Hub-Signature-256": f"sha256={signature}"}


@pytest.mark.parametrize("as_form", [False, True])
@pytest.mark.parametrize("sign", [github, gitea, gogs])
def test_each_host_signs_a_form_by_its_own_rule(hook, origin, sign, as_form):
    push = {"ref": "refs/heads/main", "after": origin.commit({"a": "two"}), "message": "café & a+b = 100%"}
    body = json.dumps(push, ensure_ascii=False, indent=2)
    body = urlencode({"payload": body}) if as_form else body
    assert hook(body, sign, secret="wrong") == 401
    assert hook(body.replace("100", "200"), lambda _, secret: sign(body, secret)) == 401
    assert hook(body, sign) == "scheduled"
