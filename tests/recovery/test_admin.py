import json

import pytest
from django.contrib import admin
from django.urls import reverse

import bide
from recovery.admin.pages import outline
from recovery.auth.feature_gates import Gate
from recovery.models import ApiKey, Pause, Run
from tests.support.api import person
from tests.support.flows import as_flow
from tests.support.forms import Page

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def root(client, db):
    client.force_login(person("root", superuser=True))
    return client


@pytest.fixture
def blocked(flows, settings):
    settings.BIDE_CODE_VERSION = "release-7"
    echo = bide.step(name="echo")(lambda text: text)

    @bide.effect
    def pay(text) -> str:
        raise OSError(text)

    run = flows.start(
        as_flow(lambda text: pay(echo(text) + bide.receive(text))), {"text": MARKUP}, key=MARKUP
    )
    flows.signal(MARKUP, MARKUP)
    return run


def page_of(row):
    return reverse(f"admin:recovery_{row._meta.model_name}_change", args=[row.pk])


def test_every_list_opens_and_keeps_users_text_as_text(root, blocked):
    for model in admin.site._registry:
        url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        for query in ({}, {"q": MARKUP}):
            response = root.get(url, query, follow=True)
            assert response.status_code == 200, url
            assert MARKUP not in response.text, url


def test_a_runs_page_shows_its_history_its_reason_and_the_way_out(root, blocked):
    text = root.get(page_of(blocked.row)).text
    for part in ("echo", "receive", "consumed", "waiting-event", "release-7", "Revision", "Policy version"):
        assert part in text
    assert "The outcome of the effect pay is unknown" in text
    assert "Review: unknown effect" in text
    assert MARKUP not in text


def test_state_cannot_be_edited_or_deleted_even_by_a_superuser(root, blocked):
    url = page_of(blocked.row)
    assert root.post(url, {"status": "succeeded"}).status_code == 403
    assert root.post(url.replace("change", "delete"), {"post": "yes"}).status_code == 403
    assert blocked.status == "blocked"


def test_an_action_is_resolved_from_its_page(root, blocked, flows):
    action = blocked.row.actions.get()
    url = page_of(action).replace("change", "do/resolve")
    choice = {"resolution": "happened", "result": "12345", "version": action.version}
    assert "Read its evidence again" in root.post(url, choice | {"version": 9}).text
    assert root.post(url, choice).status_code == 302
    flows.settle()
    assert blocked.result == "12345"


def test_a_run_is_started_and_cancelled_from_the_admin(root, flows):
    as_flow(lambda order: bide.sleep("1d"))
    form = {"flow": "f", "workspace": "default", "input": "{}"}
    assert "input.order: Field required" in root.post("/admin/recovery/run/add/", form).text
    url = root.post("/admin/recovery/run/add/", form | {"input": '{"order": 1}'}).url
    cancel = url.replace("change", "do/cancel")
    assert root.get(cancel).status_code == 200
    assert Run.objects.get().status == "queued"
    root.post(cancel)
    assert Run.objects.get().stop_reason == "Cancelled by root."


def test_another_workspaces_admin_sees_and_changes_nothing(client, blocked):
    client.force_login(person("oz", "admin", workspace="other"))
    url = page_of(blocked.row)
    assert {client.get(url).status_code, client.post(url.replace("change", "do/cancel")).status_code} == {404}
    assert str(blocked.id) not in client.get("/admin/recovery/run/").text
    assert client.post("/admin/recovery/pause/", {"paused": ["runs"]}).status_code == 403
    assert client.post("/admin/recovery/switch/", {}).status_code == 403


def test_queues_are_paused_and_resumed_and_say_when_they_have_no_consumer(root):
    url = "/admin/recovery/pause/"
    assert "It has no consumer" in root.get(url).text
    root.post(url, {"paused": ["runs", "io"]})
    root.post(url, {"paused": ["io"]})
    assert list(Pause.objects.values_list("queue", "by")) == [("io", "root")]


def test_each_gate_is_switched_on_its_own(root):
    Gate.KNOWLEDGE_LIFECYCLE_WAITS.switch(False)
    Page(root, "/admin/recovery/switch/").submit(**{Gate.HUMAN_TASK_PROJECTION.value: False})
    assert [gate for gate in Gate if gate.is_on] == [Gate.AGENT_GUARDRAIL_PROFILES]


def test_a_workspace_admin_makes_keys_only_for_themselves(client, db):
    root, ada = person("root", superuser=True), person("ada", "admin")
    client.force_login(ada)
    text = client.post("/admin/recovery/apikey/add/", {"workspace": "default", "user": root.pk}).text
    key = ApiKey.objects.latest("id")
    assert key.user == ada
    assert text.count(key.prefix) >= 1


def test_evidence_is_shown_as_lines_of_text():
    evidence = {"changes": ["-a", "+<b>"], "showed": {"details": "one\ntwo"}, "result": [1], "attempt": 2}
    lines = ["changes:", "  -a", "  +&lt;b&gt;", "showed:", "  details:", "    one", "    two"]
    assert "\n".join([*lines, "result:", "  [1]", "attempt: 2"]) in outline(json.dumps(evidence))
