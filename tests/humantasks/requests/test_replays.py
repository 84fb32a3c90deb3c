from datetime import date, timedelta

import pytest
from django.utils import timezone
from pydantic import BaseModel, FutureDate, field_validator

import bide


class Leave(BaseModel):
    day: date

    @field_validator("day")
    @classmethod
    def ahead(cls, day):
        assert day > timezone.localdate()
        return day


@pytest.mark.parametrize("kind", [FutureDate, Leave])
def test_input_that_was_accepted_is_not_refused_when_its_date_has_passed(ana, flows, kind):
    @bide.flow(requesters="group:staff")
    def leave(day: kind):
        return bide.ask("Leave?", "group:hr").outcome

    run = ana.send("leave", {"day": timezone.localdate() + timedelta(days=2)})
    flows.advance("5d")
    flows.approve(run.task)
    assert run.result == "approved"
