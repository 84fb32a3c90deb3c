"""The inbox's panel and edit page, and the admin."""

import re

import pytest
from django.db import IntegrityError, transaction

import bide
from humantasks.agents.models import GuardrailProfile, GuardrailVersion, Proposal
from tests.humantasks.agents.support import decisions
from tests.support.api import person, signed_in
from tests.support.flows import as_flow
from tests.support.forms import Page

PROFILES = "/admin/humantasks/guardrailprofile"


@pytest.fixture
def mailing():
    @bide.tool(risk="high", target="to", approvers="group:finance", secret=["token"])
    def mail(to: str, size: int = 1, token: str = "HIDDEN") -> str:
        return f"sent to {to} with {token}"

    return as_flow(lambda **given: mail(**given))


def test_markup_and_unseen_characters_are_shown_for_what_they_are(flows, ann, mailing):
    run = flows.start(mailing, {"to": "<img src=x>\u202egro.live\u200b"})
    root = signed_in(person("root", superuser=True))
    inbox = signed_in(ann.user).get(f"/inbox/{run.task.id}/").text
    admin = root.get(f"/admin/humantasks/proposal/{Proposal.objects.get().id}/change/").text
    for html in (inbox, admin):
        assert "&lt;img src=x&gt;" in html and ">U+202E</mark>" in html and ">U+200B</mark>" in html
        assert not re.search("<img src=x|\u202e|\u200b|HIDDEN", html)
    assert "invisible" in inbox
    assert "\u202e" not in signed_in(ann.user).get("/inbox/").text
    assert "pending" in root.get("/admin/humantasks/proposal/", {"q": "mail"}).text


def test_a_reviewer_edits_sees_the_difference_and_approves(flows, ann, mailing):
    run, browser, old = flows.start(mailing, {"to": "x"}), signed_in(ann.user), Proposal.objects.get()
    url, first = f"/inbox/proposals/{old.id}/edit/", run.task
    assert "HIDDEN" not in browser.get(url).text
    assert signed_in(person("eve")).get(url).status_code == 404
    typo = browser.post(url, {"plan_hash": old.plan_hash, "arguments": '{"to": "my typing'})
    assert typo.status_code == 422 and "my typing" in typo.text
    text = '{"to": "y", "size": 1, "token": "••••••"}'
    html = browser.post(url, {"plan_hash": old.plan_hash, "arguments": text}, follow=True).text
    assert "<del><pre>&quot;x&quot;</pre></del>" in html and "<ins><pre>&quot;y&quot;</pre></ins>" in html
    assert f"/inbox/{run.task.id}/" in browser.get(f"/inbox/{first.id}/").text

    page = f"/inbox/{run.task.id}/"
    assert browser.post(page, {"outcome": "approved", "plan_hash": old.plan_hash}).status_code == 409
    browser.post(page, {"outcome": "approved", "plan_hash": re.search(r'plan_hash" value="(\w+)', html)[1]})
    flows.settle()
    assert run.result == "sent to y with HIDDEN"


def form(*rules, saved=0, **fields):
    data = {"workspace": "default", "name": "standard", "enabled": "on", "otherwise": "deny", "based_on": 0}
    data |= {"rules-TOTAL_FORMS": len(rules) + 1, "rules-INITIAL_FORMS": saved, **fields}
    return data | {f"rules-{n}-{name}": value for n, rule in enumerate(rules) for name, value in rule.items()}


def test_a_profile_is_tried_then_saved_in_versions(flows, mailing):
    for size in (1, 50):
        flows.start(mailing, {"to": "x", "size": size})
    root, counted = signed_in(person("root", role="admin")), decisions()
    small = {"tools": "Mail; fax", "limits": "size <= 10\r\n\r\n", "decision": "allow"}
    rest = {"decision": "require_approval", "approvers": "Group: audit", "quorum": 2}

    assert "1 of 2 past proposals" in root.post(f"{PROFILES}/add/", form(small, rest, **{"try": ""})).text
    assert "is not a limit" in root.post(f"{PROFILES}/add/", form({**small, "limits": "size"})).text
    assert not GuardrailProfile.objects.exists() and decisions() == counted

    url = root.post(f"{PROFILES}/add/", form(small, rest)).url
    assert flows.start(mailing, {"to": "x"}).status == "succeeded"
    assert "size &lt;= 10" in root.get(url).text
    assert "already" in root.post(f"{PROFILES}/add/", form(small, name="second")).text
    swapped = form({**small, "ORDER": 2}, {**rest, "ORDER": 1}, saved=2, based_on=1)
    assert root.post(url, swapped).status_code == 302
    assert "is at version 2" in root.post(url, form(small, based_on=1)).text
    assert flows.start(mailing, {"to": "x"}).task.to == ["group:audit"]
    assert "would be judged again" in root.get(url).text
    assert "Nothing was changed" in Page(root, url).submit().text
    assert [one.saved_by for one in GuardrailVersion.objects.all()] == ["root", "root"]
    with pytest.raises(IntegrityError), transaction.atomic():
        GuardrailVersion.objects.update(rules={})

    far = signed_in(person("far", role="admin", workspace="other"))
    assert far.get(url).status_code == 404
    assert "valid choice" in far.post(f"{PROFILES}/add/", form(small, name="x", applies_to="f")).text
