"""Assignees across an upgrade, and as they are typed into a task's page."""

import pytest

from humantasks.access import assignees
from recovery.base.legacy_addresses import legacy_address
from tests.support.api import person, signed_in


@pytest.mark.parametrize("to", ["Ann <ann@straße.example>", "ann@a\u200db.example"])
def test_a_run_that_parked_with_the_first_releases_spelling_goes_on(asking, flows, monkeypatch, to):
    with monkeypatch.context() as released:
        released.setattr(assignees, "parse_address", legacy_address)
        run = asking(to=to)
    flows.approve(run.task)
    assert run.result == "approved"


def test_a_new_assignees_name_may_have_a_comma(asking):
    run = asking()
    form = {"do": "reassign", "to": '"Doe, Ann" <ann@example.com>, root'}
    signed_in(person("root", role="admin")).post(f"/inbox/{run.task.id}/", form)
    assert run.task.to == ["ann@example.com", "user:root"]
