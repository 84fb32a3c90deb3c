from django.http import HttpRequest
from ninja import Router

from recovery.api.base import caller
from recovery.api.runs import RunOut, show_run
from recovery.control.erasure import erase_run
from recovery.models import Role, Run

router = Router(tags=["Runs"])


@router.post("/runs/{id}/erase", response=RunOut, operation_id="erase_run")
def erase(request: HttpRequest, id: str) -> RunOut:
    """Erase a finished run's data for good. Its key stays used. 409 says why it cannot be erased yet."""
    who = caller(request, Role.ADMIN)
    run = who.find(Run.objects.only("id"), id)
    erase_run(run.id, by=who.name)
    return show_run(Run.objects.get(id=run.id))
