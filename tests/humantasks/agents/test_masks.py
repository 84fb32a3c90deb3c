"""A secret's mask never becomes a value."""

import json

import pytest
from pydantic import BaseModel, SecretStr

import bide
from humantasks.agents.models import Proposal
from humantasks.agents.plans import MASK
from tests.humantasks.agents.test_outside import bot, propose  # noqa: F401
from tests.support.api import signed_in
from tests.support.flows import as_flow

DAMAGED = [
    *(MASK[:length] for length in (0, 1, 5)),
    *(MASK + "•", MASK + " ", "x" + MASK, "•••9•••", "******", "??????"),
    *(MASK.encode().decode("cp1252"), json.dumps(MASK), [MASK], {"number": MASK[1:]}),
]


def edit(user, made, **body):
    return user.post(f"/proposals/{made['id']}/edit", {"plan_hash": made["plan_hash"], **body})


def test_a_damaged_mask_is_refused_on_the_page_and_over_http(flows, bot, ann):  # noqa: F811
    made, browser = propose(bot), signed_in(ann.user)
    for card in DAMAGED:
        arguments = {"cents": 400, "card": card}
        form = {"plan_hash": made["plan_hash"], "arguments": json.dumps(arguments)}
        for refused in (
            edit(ann, made, arguments=arguments),
            browser.post(f"/inbox/proposals/{made['id']}/edit/", form),
        ):
            assert (refused.status_code, "the mask of card is damaged" in refused.text) == (422, True), card
    assert Proposal.objects.count() == 1


def test_a_mask_is_refused_in_another_place(flows, bot, ann):  # noqa: F811
    made = propose(bot)
    for body in [
        {"arguments": {"cents": MASK}},
        {"arguments": {"Card": MASK[2:]}},
        {"arguments": {"note": {"lines": [f"card {MASK[1:]}"]}}},
        {"arguments": {MASK: 1}},
        {"target": f"cards/{MASK}"},
    ]:
        assert "only in its own place" in edit(ann, made, **body).text, body
    assert Proposal.objects.count() == 1


@pytest.mark.parametrize(("card", "kept"), [(MASK, "4242"), ("5*55?", "5*55?")])
def test_a_whole_mask_keeps_the_secret_and_ordinary_bullets_are_text(flows, bot, ann, card, kept):  # noqa: F811
    note = "• for the card •••• 4242\n• today"
    edited = edit(ann, propose(bot), arguments={"card": card, "note": note}).json()
    assert Proposal.objects.get(id=edited["id"]).plan.arguments.values == {
        "cents": 900,
        "card": kept,
        "note": note,
    }


def test_an_argument_that_the_edit_makes_secret_takes_no_mask(flows, ann):
    @bide.tool(approvers="group:finance")
    def log_in(password: SecretStr | None = None) -> None: ...

    flows.start(as_flow(lambda: log_in()))
    made = ann.get(f"/proposals/{Proposal.objects.get().id}").json()
    assert "the mask of password" in edit(ann, made, arguments={"password": MASK}).text


class Connection(BaseModel):
    host: str
    password: SecretStr


def test_a_secret_inside_an_argument_cannot_be_emptied(flows, ann):
    @bide.tool(approvers="group:finance")
    def connect(to: Connection) -> None: ...

    flows.start(as_flow(lambda: connect(Connection(host="bank", password="hush"))))
    made = ann.get(f"/proposals/{Proposal.objects.get().id}").json()
    assert "the mask of to" in edit(ann, made, arguments={"to": {"host": "b", "password": ""}}).text
