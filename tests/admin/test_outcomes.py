"""An operator is told what really happened."""

import io

import pytest
from django.core.management import call_command

import bide
from recovery.admin.pages import page_url
from recovery.control.concurrency import control_flow
from tests.observe.helpers import words
from tests.support.flows import as_flow
from tests.support.forms import Page


def operation(client, row, name):
    return Page(client, page_url(row).replace("change", f"do/{name}"))


@pytest.fixture
def blocked(flows):
    return flows.start(as_flow(lambda: bide.effect(name="pay")(lambda: 1 / 0)()), key="A-17")


def test_running_it_again_is_not_offered_for_a_cancelled_run(root, flows, blocked):
    action = blocked.row.actions.get()
    before = operation(root, action, "resolve")
    assert "Run it again" in before.response.text
    flows.cancel(blocked)
    after = before.then(resolution="not_happened")
    assert "The run is cancelled now" in after.response.text
    assert "Run it again" not in after.response.text
    assert blocked.row.actions.get().state == "open"
    said = words(after.submit(resolution="not_happened"))
    assert "so the effect is not run again. The run f A-17 is cancelled." in said


def test_the_api_says_what_a_choice_does_and_did(api, flows, blocked):
    flows.cancel(blocked)
    ada = api("ada", role="admin")
    (action,) = ada.get("/recovery-actions").json()["items"]
    assert "is not run again" in action["choices"]["not_happened"]
    done = ada.post(
        f"/recovery-actions/{action['id']}/resolve", {"resolution": "fail", "version": action["version"]}
    )
    assert "The run was cancelled, and stays so" in done.json()["outcome"]


def test_a_choice_says_when_the_run_cannot_go_on_yet(root, blocked):
    control_flow("default", "f", paused=True)
    page = operation(root, blocked.row.actions.get(), "resolve")
    assert "would not use a result" in page.submit(resolution="not_happened", result="7").text
    assert "Its flow is paused" in words(page.submit(resolution="not_happened"))


def test_an_action_names_its_run(root, blocked):
    action = blocked.row.actions.get()
    for page in (root.get("/admin/recovery/recoveryaction/"), operation(root, action, "resolve").response):
        assert "Unknown effect in f A-17" in words(page)


def test_cancelling_says_what_is_left_and_when_it_changed_nothing(root, blocked):
    assert "still has 1 recovery action" in words(operation(root, blocked.row, "cancel").submit())
    out = io.StringIO()
    call_command("runs", "cancel", "A-17", stdout=out)
    assert out.getvalue().startswith("Nothing was changed: it had already been cancelled.")


def test_a_retry_names_what_it_makes_again(root, flows):
    step = bide.step(name="fetch", retries=0)(lambda: 1 / 0)
    run = flows.start(as_flow(lambda: step()))
    assert "To be tried again: fetch." in words(operation(root, run.row, "retry").submit())


def test_a_bulk_action_names_the_runs_that_it_left(root, flows):
    flow = as_flow(lambda name: bide.receive(name))
    runs = [flows.start(flow, {"name": name}, key=name) for name in "abc"]
    flows.signal("a")
    url, chosen = (
        "/admin/recovery/run/",
        {"action": "cancel_selected", "_selected_action": [run.id for run in runs]},
    )
    confirmation = Page(root, url, root.post(url, chosen))
    assert "f aIts status is succeeded." in words(confirmation.response)
    flows.signal("b")
    said = words(confirmation.submit())
    assert "done for 1 of 2" in said
    assert "f b was left as it is. Its status is succeeded." in said
