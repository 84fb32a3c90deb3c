"""Delegating and reassigning: the picker, quorums, substitutes and exclusions."""

import re

import pytest

from humantasks.access.permissions import address_key
from humantasks.pages import picker
from humantasks.tasks import assignment, completion
from recovery.errors import Forbidden, Invalid
from tests.humantasks.test_inbox_lists import away, named, page_of
from tests.support.api import person, signed_in

pytestmark = pytest.mark.usefixtures("db")


def offered(html, field):
    return re.findall(rf'name="{field}" value="([^"]*)"', html)


def test_a_delegation_that_would_leave_a_quorum_short_is_refused(asking):
    ann, _ = person("ann", groups=["finance"]), person("bob", groups=["finance"])
    task = asking(quorum=2).task
    with pytest.raises(Invalid, match="Too few people would be left"):
        assignment.delegate(task, ann, "bob")
    person("cy", groups=["finance"])
    assert assignment.delegate(task, ann, "bob").claimed_by == "bob"


@pytest.mark.parametrize("wrong", ["bbo", "user:bbo", "group:leagl", "far"])
def test_reassigning_refuses_one_unknown_name_among_good_ones(asking, wrong):
    browser, _ = signed_in(person("ann", groups=["finance"])), person("bob")
    person("far", workspace="other")
    run = asking()
    refused = browser.post(page_of(run.task), {"do": "reassign", "to": f"bob, {wrong}"})
    assert refused.status_code == 422 and f"named “{wrong.rpartition(':')[2]}”" in refused.text
    assert f'value="bob, {wrong}"' in refused.text and run.task.to == ["group:finance"]


def test_the_picker_lists_a_few_of_those_who_could_answer_and_searches_the_rest(asking, monkeypatch):
    browser = signed_in(named("Ann Berg", groups=["finance"]))
    named("Bob Stein"), named("Cy Young", groups=["legal"]), named("Zoe Stein"), named("Abe Barred")
    person("aaron", role="viewer"), person("abroad", workspace="other", groups=["abroad"])
    run = asking(exclude="abe")
    monkeypatch.setattr(picker, "MOST_LISTED", 2)
    html = browser.get(path := page_of(run.task)).text
    assert offered(html, "delegate-user") == ["bob", "cy"] and "There are more" in html
    assert offered(html, "reassign-group") == ["finance", "legal"]
    html = browser.post(path, {"find": "reassign", "reassign-to": "ste Z", "reassign-user": "cy"}).text
    assert offered(html, "reassign-user") == ["cy", "zoe"]
    browser.post(path, {"do": "reassign", "reassign-group": "finance", "reassign-to": "zoe stein, Legal"})
    assert run.task.to == ["group:finance", "user:zoe", "group:legal"]
    assert (
        browser.post(path, {"do": "delegate", "delegate-user": "bob", "delegate-to": "cy"}).status_code == 422
    )
    browser.post(path, {"do": "delegate", "delegate-user": "bob", "delegate-to": "ste"})
    assert run.task.claimed_by == "bob"


def test_only_somebody_who_can_hand_a_task_on_gets_the_names(asking):
    rita, ann = person("rita"), person("ann", groups=["finance"])
    path = f"{page_of(asking(by=rita).task)}?find=delegate"
    assert offered(signed_in(ann).get(path).text, "delegate-user") == ["rita"]
    assert signed_in(rita).get(path).status_code == 404


def test_a_substitute_and_the_absent_person_can_release_each_others_claim_but_not_hand_on(asking):
    max, sam, other = person("max"), person("sam"), person("other")
    task = asking(to="user:max").task
    assignment.delegate(task, max, "other")
    away(max, sam)
    assert assignment.release(task, sam).claimed_by == "max"
    assert assignment.claim(task, sam).claimed_by == "sam"
    for hand_on in (assignment.delegate, assignment.reassign):
        with pytest.raises(Forbidden, match="You stand in for max"):
            hand_on(task, sam, "user:other")
    with pytest.raises(Forbidden):
        assignment.release(task, other)
    assert assignment.release(task, max).claimed_by == ""


def test_no_handover_gets_round_an_exclusion(asking):
    max, root = person("max"), person("root", role="admin")
    eve = person("eve", role="admin")
    task = asking(to=["user:max", "user:eve"], exclude=["eve", "out@example.com", "new@example.com"]).task
    person("new", email="new@example.com")
    away(max, eve)
    for name in ("eve", "new"):
        with pytest.raises(Invalid):
            assignment.delegate(task, max, name)
    for act in (assignment.claim, lambda *who: assignment.reassign(*who, "user:root")):
        with pytest.raises(Forbidden):
            act(task, eve)
    for to in ("user:eve", "out@example.com"):
        with pytest.raises(Invalid, match="Too few"):
            assignment.reassign(task, root, to)
    task = assignment.reassign(task, root, ["user:max", "user:eve", "out@example.com"])
    assert address_key("out@example.com") in task.barred
    with pytest.raises(Forbidden):
        completion.complete(task, eve, "approved")
