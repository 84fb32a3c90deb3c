"""`exclude=` and absences."""

from datetime import timedelta

import pytest
from django.core import mail

import bide
from humantasks.access.absences import today
from humantasks.models import Absence
from tests.humantasks.helpers import YES, route
from tests.support.api import Api, person, signed_in
from tests.support.flows import as_flow


@pytest.fixture
def people(db):
    groups = {"max": ["finance"], "ann": ["finance"], "sam": [], "dan": []}
    return {name: Api(person(name, groups=of, email=f"{name}@example.com")) for name, of in groups.items()}


def away(client, substitute, first=0, last=6, **more):
    days = {"first_day": today() + timedelta(first), "last_day": today() + timedelta(last)}
    return client.post("/absences", {"substitute": substitute, **days, **more})


def approve(client, task):
    return client.post(route(task, "complete"), YES).status_code


def countersigned(exclude, to="group:finance", in_a_child=False):
    @bide.flow(name="first")
    def first() -> bide.Answer:
        return bide.ask("Pay?", "group:finance")

    def body():
        answer = bide.child(first) if in_a_child else first()
        return bide.ask("Countersign", to, exclude=exclude(answer)).by

    return as_flow(body)


FORMS = pytest.mark.parametrize(
    "exclude",
    [lambda one: one, lambda one: [one.by], lambda one: one.approvers, lambda one: f"user:{one.by}"],
)


@pytest.mark.slow
@FORMS
@pytest.mark.parametrize("stand_in", ["substitute", "delegate"])
def test_neither_the_stand_in_nor_the_person_countersigns(flows, people, exclude, stand_in):
    run = flows.start(countersigned(exclude, ["group:finance", "user:sam"]))
    if stand_in == "substitute":
        away(people["max"], "sam")
    else:
        people["max"].post(route(run.task, "delegate"), {"to": "sam"})
    assert approve(people["sam"], run.task) == 200
    flows.settle()
    assert [approve(people[name], run.task) for name in ("sam", "max", "ann")] == [403, 403, 200]


def test_an_approver_does_not_countersign_through_anybody_or_for_anybody(flows, people):
    run = flows.start(countersigned(lambda one: one))
    approve(people["max"], run.task)
    flows.settle()
    away(people["max"], "sam")
    away(people["ann"], "max")
    assert [approve(people[name], run.task) for name in ("sam", "max")] == [403, 403]
    assert people["max"].post(route(run.task, "delegate"), {"to": "dan"}).status_code == 403
    assert people["ann"].post(route(run.task, "delegate"), {"to": "max"}).status_code == 422
    assert "earlier step" in people["max"].post(route(run.task, "complete"), YES).json()["detail"]


@pytest.mark.parametrize("in_a_child", [False, True])
def test_a_new_name_does_not_lift_an_exclusion(flows, people, in_a_child):
    run = flows.start(countersigned(lambda one: one.approvers, in_a_child=in_a_child))
    [task] = people["max"].get("/human-tasks").json()["items"]
    people["max"].post(f"/human-tasks/{task['id']}/complete", YES)
    people["max"].user.username = "maximilian"
    people["max"].user.save()
    flows.settle()
    assert approve(people["max"], run.task) == 403


def test_an_outsider_who_approved_gets_no_second_link(asking):
    run = asking(to=["a@example.org", "b@example.org"], exclude=["A@Example.org"])
    assert ([one.to for one in mail.outbox], run.status) == ([["b@example.org"]], "waiting")


@pytest.mark.parametrize("name", ["maxx", "group:finance", 7])
def test_an_exclusion_that_would_bar_nobody_is_refused(asking, people, name):
    run = asking(exclude=[name])
    assert (run.status, "exclude" in run.reason) == ("failed", True)


def test_the_harness_keeps_to_an_exclusion(flows):
    run = flows.start(countersigned(lambda one: one))
    flows.approve(run.task, by="ann")
    with pytest.raises(bide.Forbidden):
        flows.approve(run.task, by="ann")
    flows.approve(run.task, by="bob")
    assert run.result == "bob"


def test_a_substitute_answers_from_the_first_day_to_the_last(asking, flows, people):
    runs = [asking(to="user:max") for _ in range(4)]
    assert away(people["max"], "sam", 1, 2).status_code == 201
    statuses = []
    for run in runs:
        statuses.append(approve(people["sam"], run.task))
        flows.advance("1d")
    assert statuses == [403, 200, 200, 403]
    assert (asking.answers[0].by, asking.answers[0].on_behalf_of) == ("sam", "max")
    assert str(runs[1].row.tasks.get().events.last()) == "sam approved for max"


def test_a_substitute_is_mailed_and_is_not_kept_out_by_the_absent_persons_claim(asking, flows, people):
    away(people["max"], "sam")
    run = asking()
    [told, asked] = [one.body for one in mail.outbox if one.to == ["sam@example.com"]]
    assert "sam can answer tasks for max" in told and "substitute of max" in asked
    people["max"].post(route(run.task, "claim"))
    assert [approve(people[name], run.task) for name in ("ann", "sam")] == [409, 200]


def test_in_a_quorum_a_person_and_their_substitute_count_once(asking, people):
    away(people["max"], "sam")
    away(people["ann"], "sam")
    task = asking(quorum=2).task
    assert [approve(people[name], task) for name in ("sam", "max")] == [200, 409]
    assert people["sam"].post(route(task, "complete"), YES | {"comment": "Again"}).status_code == 409
    assert approve(people["ann"], task) == 200


def test_authority_is_not_passed_further_than_the_person_has_it(asking, people):
    root = Api(person("root", superuser=True))
    away(root, "dan")
    away(people["max"], "sam")
    away(people["sam"], "dan")
    assert approve(people["dan"], asking(to="user:max").task) == 403
    assert (
        approve(people["sam"], asking(to="user:max", by=people["max"].user, self_approval=False).task) == 403
    )
    people["max"].user.is_active = False
    people["max"].user.save()
    assert approve(people["sam"], asking(to="user:max").task) == 403


def test_only_the_person_or_an_admin_of_all_their_workspaces_sets_an_absence(people):
    olga = Api(person("olga", role="admin"))
    person("ann", workspace="eu")
    assert [
        away(people["sam"], "sam", user="max").status_code,
        away(olga, "sam", user="ann").status_code,
    ] == [
        403,
        403,
    ]
    made = [away(olga, "sam", user="max").json() for _ in range(2)]
    assert (made[0], made[0]["set_by"]) == (made[1], "olga")
    assert [len(people[name].get("/absences").json()["items"]) for name in ("max", "sam", "dan")] == [1, 1, 0]
    removals = [people[name].delete(f"/absences/{made[0]['id']}") for name in ("dan", "sam", "max")]
    assert [one.status_code for one in removals] == [404, 403, 204]


@pytest.mark.parametrize(
    ("substitute", "first", "last"),
    [("max", 20, 21), ("nobody", 20, 21), ("sam", 21, 20), ("sam", -9, -8), ("dan", 6, 9)],
)
def test_a_bad_absence_is_refused(people, substitute, first, last):
    away(people["max"], "sam")
    assert (away(people["max"], substitute, first, last).status_code, Absence.objects.count()) == (422, 1)


def test_an_absence_is_set_and_removed_in_the_inbox(people):
    browser = signed_in(people["max"].user)
    typed = {"substitute": people["sam"].user.pk, "first_day": today(), "last_day": today() - timedelta(1)}
    refused = browser.post("/inbox/settings/", typed)
    assert (refused.status_code, "cannot be before the first" in refused.text) == (422, True)
    assert (
        browser.post(
            "/inbox/settings/", typed | {"last_day": today(), "user": people["ann"].user.pk}
        ).status_code
        == 422
    )
    saved = browser.post("/inbox/settings/", typed | {"last_day": today()}, follow=True)
    assert "sam can answer tasks for max" in saved.text
    browser.post("/inbox/settings/", {"remove": Absence.objects.get().id})
    assert not Absence.objects.exists()


def test_an_excluded_address_stays_excluded_once_it_has_an_account(asking, people):
    task = asking(exclude="new@example.com").task
    assert approve(Api(person("new", groups=["finance"], email="New@example.com")), task) == 403


def test_the_api_shows_no_deactivated_claimer(asking, people):
    task = asking().task
    people["max"].post(route(task, "claim"))
    people["max"].user.is_active = False
    people["max"].user.save()
    shown = [people["ann"].get(route(task)).json(), *people["ann"].get("/human-tasks").json()["items"]]
    assert [(one["claimed_by"], one["work_state"]) for one in shown] == [("", "unclaimed")] * 2
