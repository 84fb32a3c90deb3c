"""Values that not every viewer of a workspace may read. The app that owns them says who may."""

from collections.abc import Callable

from recovery.auth.access import Caller, User
from recovery.auth.hidden_runs import may_see
from recovery.errors import Forbidden
from recovery.models import Call, Run

OF_RUNS: dict[str, Callable[[User, Run], bool]] = {}  # by flow: the readers of its input and result
OF_ANSWERS: dict[str, Callable[[User, Call], bool]] = {}  # by kind of wait: the readers of its receipt

WITHHELD = "Only for the people whom it concerns."


def may_read_values(user: User, run: Run) -> bool:
    return may_see(user, run) and (run.flow not in OF_RUNS or OF_RUNS[run.flow](user, run))


def readable_run(who: Caller, id: str) -> Run:
    """The run, without its input and result loaded, if the caller may read what it has written."""
    run = who.find(Run.objects.defer("input", "result"), id)
    if not may_read_values(who.user, run):
        raise Forbidden(WITHHELD)
    return run


def may_read_answer(user: User, wait: Call | None) -> bool:
    return wait is None or wait.kind not in OF_ANSWERS or OF_ANSWERS[wait.kind](user, wait)
