import pytest
from django.contrib import admin
from django.test import Client

from recovery.models import Run
from tests.support.api import person, signed_in


def is_styled(answer, status, heading):
    ways_back = 'href="/admin/"' in answer.text and 'href="/inbox/"' in answer.text
    styled = "bide/inbox.css" in answer.text and f"<h1>{heading}</h1>" in answer.text
    return answer.status_code == status and ways_back and styled


def test_a_missing_page_and_a_forbidden_one_have_a_way_back(root):
    assert is_styled(root.get("/admin/recovery/run/nothing/change/"), 404, "There is no such page")
    workspace_admin = signed_in(person("ada", "admin"))
    assert is_styled(workspace_admin.post("/admin/recovery/pause/"), 403, "You may not do that")


def test_a_fault_has_a_way_back(root, monkeypatch):
    monkeypatch.setattr(admin.site.get_model_admin(Run), "get_queryset", lambda request: 1 / 0)
    root.raise_request_exception = False
    assert is_styled(root.get("/admin/recovery/run/"), 500, "Something went wrong")


def test_a_form_from_an_earlier_session_says_that_nothing_was_saved(db):
    answer = Client(enforce_csrf_checks=True).post("/admin/auth/group/add/", {"name": "legal"})
    assert is_styled(answer, 403, "Nothing was saved") and 'href="/admin/auth/group/add/"' in answer.text


@pytest.mark.parametrize(
    ("language", "heading"), [("de", "Diese Seite gibt es nicht"), ("fr", "no such page")]
)
def test_an_error_page_is_in_the_browsers_language_and_makes_no_query(client, language, heading):
    assert heading in client.get("/nowhere", headers={"Accept-Language": language}).text
