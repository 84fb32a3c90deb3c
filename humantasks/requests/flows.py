"""`bide.requester`."""

from django.contrib.auth import get_user_model

from humantasks.access.permissions import starters
from recovery.errors import Misuse
from recovery.models import Run
from recovery.runs.extension import FlowPass, awaitable, own_step


@awaitable
def requester() -> str:
    """Whoever started the process, as an assignee such as "user:ana". A child run gets the same person."""
    this = FlowPass("bide.requester()")
    # Read outside the step, so that an outage ends the pass and is not recorded as the step's failure.
    current = this.query_or(lambda: _first_starter(Run.objects.get(id=this.lease.run_id)), None)

    @own_step("requester")
    def recorded() -> str | None:
        return current

    if (name := recorded()) is None:
        raise Misuse(
            "bide.requester() has nobody to name: no user started this run, or their account is gone. "
            "Start it from its request form, or with an API key."
        )
    return f"user:{name}"


def _first_starter(run: Run) -> str | None:
    """The name of whoever started the earliest run of the lineage. A fork's own starter is an operator."""
    user = get_user_model()._default_manager.filter(pk__in=starters(run)[-1:]).first()
    return user.get_username() if user else None
