"""A page names the person who acted, and not whoever has that user name now."""

import pytest

import bide
from humantasks.access.absences import set_absence, today
from humantasks.agents.models import Proposal
from humantasks.tasks.completion import complete
from tests.humantasks.agents.conftest import _forget_tools  # noqa: F401
from tests.support.api import person, signed_in
from tests.support.flows import as_flow


def named(name, last_name, **options):
    user = person(name, **options)
    user.first_name, user.last_name = name.title(), last_name
    user.save()
    return user


def give_away_the_name(user):
    name, user.username = user.username, f"{user.username}-before"
    user.save()
    named(name, "Newcomer")


@pytest.mark.parametrize("page", ["/inbox/{id}/", "/inbox/?show=done", "/inbox/export/"])
def test_an_answer_keeps_its_people(asking, page):
    boss, deputy, rita = (named(name, "Lee") for name in ("boss", "deputy", "rita"))
    boss.groups.create(name="managers")
    set_absence(boss, boss, deputy, today(), today())
    task = complete(asking("Pay?", "group:managers", rita).task, deputy, "approved")
    for user in (boss, deputy, rita):
        give_away_the_name(user)
    reader = person("audrey", role="auditor") if "export" in page else deputy
    html = signed_in(reader).get(page.format(id=task.id)).text
    assert "by Deputy Lee" in html and "Newcomer" not in html


def test_a_proposal_keeps_who_edited_and_who_rejected(flows):
    @bide.tool(risk="high", approvers="group:finance")
    def mail(to: str) -> str:
        return to

    def twice():
        with pytest.raises(bide.ToolRefused):
            mail("x")
        mail("y")

    ann, bob = (named(name, "Lee", groups=["finance"]) for name in ("ann", "bob"))
    run, first = flows.start(as_flow(twice)), Proposal.objects.get()
    edit = {"plan_hash": first.plan_hash, "arguments": '{"to": "z"}'}
    signed_in(ann).post(f"/inbox/proposals/{first.id}/edit/", edit)
    flows.settle()
    edited, shown = run.task, Proposal.objects.get(replaces=first).plan_hash
    signed_in(ann).post(f"/inbox/{edited.id}/", {"outcome": "rejected", "comment": "No", "plan_hash": shown})
    flows.settle()
    give_away_the_name(ann)
    before, after = (signed_in(bob).get(f"/inbox/{task.id}/").text for task in (edited, run.task))
    assert "edited by Ann Lee" in before and "Ann Lee rejected that one" in after
    assert "Newcomer" not in before + after
