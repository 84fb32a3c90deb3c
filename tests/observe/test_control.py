import pytest

import bide
from recovery.admin.pages import page_url
from recovery.models import Membership, Run, Workspace
from tests.observe.helpers import RUNS, define_outcomes, links, words
from tests.support.api import person
from tests.support.flows import as_flow


def act(client, action, runs, url=RUNS, **more):
    return client.post(url, {"action": action, "_selected_action": [run.id for run in runs], **more})


def test_a_bulk_cancel_touches_only_the_runs_that_its_confirmation_showed(root, flows):
    outcome = define_outcomes()
    here = {"input": {"status": "waiting"}, "labels": {"batch": "7"}}
    one, two = flows.start(outcome, **here), flows.start(outcome, **here)
    other = flows.start(outcome, {"status": "waiting"})
    url = f"{RUNS}?label=batch=7"
    asked = act(root, "cancel_selected", [one], url, select_across=1, index=0)
    assert "Cancel 2 runs" in words(asked)
    assert one.status == "waiting"
    later = flows.start(outcome, **here)
    confirmation = {}
    for name, value in asked.context["hidden"]:
        confirmation.setdefault(name, []).append(value)
    assert "Cancel: done for 2 of 2." in words(root.post(url, confirmation, follow=True))
    assert [run.status for run in (one, two, other, later)] == ["cancelled"] * 2 + ["waiting"] * 2


def test_a_bulk_action_needs_its_role_in_each_runs_own_workspace(client, flows):
    ada, outcome = person("ada", "admin"), define_outcomes()
    Membership.objects.create(user=ada, workspace=Workspace.objects.create(name="emea"), role="viewer")
    client.force_login(ada)
    for action, before, after in [("retry", "failed", "queued"), ("cancel", "waiting", "cancelled")]:
        runs = [flows.start(outcome, {"status": before}, workspace=name) for name in ("default", "emea")]
        act(client, f"{action}_selected", runs, confirmed="yes")
        assert [run.status for run in runs] == [after, before]


def test_a_fork_repeats_no_effect_without_a_choice_and_leads_to_the_new_run(root, flows):
    paid = []
    quote, pay = bide.step(name="quote")(lambda: 1), bide.effect(name="pay")(lambda: paid.append(1))
    run = flows.start(as_flow(lambda: [quote(), pay()]))
    url = next(url for url in links(root.get(page_url(run.row))) if "fork" in url)
    form = {"call": run.row.calls.get(name="quote").id}
    assert "would do these again: pay" in words(root.post(url, form))
    response = root.post(url, form | {"effects": "reuse"})
    flows.settle()
    fork = Run.objects.exclude(id=run.id).get()
    assert (response.url, fork.status, paid) == (page_url(fork), "succeeded", [1])
    assert page_url(run.row) in links(root.get(page_url(fork)))
    assert page_url(fork) in links(root.get(page_url(run.row)))


@pytest.mark.parametrize(
    ("typed", "problem"),
    [("[" * 100_000, "nested too deeply"), ("9" * 5000, "not JSON"), (r'{"order": "\ud800"}', "input")],
    ids=["deep", "huge", "surrogate"],
)
def test_input_that_cannot_be_read_starts_nothing_and_says_why(root, typed, problem):
    as_flow(lambda order: None)
    response = root.post(f"{RUNS}add/", {"flow": "f", "workspace": "default", "input": typed})
    assert problem in response.context["form"].errors.as_text()
    assert not Run.objects.exists()
