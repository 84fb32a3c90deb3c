"""Who is ahead in a race, by the numbers of its calls: for replay, and for whoever answers one of them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise

from django.db.models import BigIntegerField, Q, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from recovery.models import Call, Run
from recovery.models.runs import FINISHED, CallState, Status
from recovery.runs.hot import Record
from recovery.runs.waits import WAIT_KINDS, expire_wait

# When a call ended. The time tells apart only the first release's calls, which have no number.
Rank = tuple[float, datetime]
_NEVER: Rank = (math.inf, datetime.max.replace(tzinfo=UTC))


def races_of(call: Record | Call) -> Sequence[str]:
    """The first release did not record them, so there any fork may be a race unless its name says not."""
    if call.races is not None:
        return call.races
    paths = list(accumulate(call.branch.split("/"), lambda path, part: f"{path}/{part}"))[1:]
    return [path for path in paths if not path.rpartition("/")[2].startswith(("gather#", "tools#"))]


def _stem(branch: str) -> str:
    """What the paths of one race's branches begin with."""
    return branch.rpartition(".")[0] + "."


def _rank(call: Record | Call) -> Rank:
    if call.state == CallState.WAITING or call.settled_at is None:
        return _NEVER
    return call.settled_number or call.number or 0, call.settled_at


def _waited(call: Record | Call) -> bool:
    if call.kind == "step":  # through a backoff
        return call.attempts > 1 or call.state in (CallState.WAITING, CallState.READY)
    return call.kind in WAIT_KINDS


class Standings:
    """When each branch of each race in a history was ready to finish."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._own: dict[str, list[Record]] = defaultdict(list)
        self._inner: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for record in records:
            races = races_of(record)
            for outer, inner in pairwise(races):
                self._inner[outer][_stem(inner)].add(inner)
            if races:
                self._own[races[-1]].append(record)

    def rank(self, branch: str) -> Rank:
        """The steps that follow its last wait do not put a branch back: no other can run meanwhile."""
        waits = [_rank(record) for record in self._own[branch] if _waited(record)]
        waits += [min(map(self.rank, race)) for race in self._inner[branch].values()]
        return max(waits or map(_rank, self._own[branch]), default=_NEVER)


def is_rival(branch: str, own: str) -> bool:
    """Whether a branch is, or is inside, another of the race that `own` is a branch of."""
    return branch.startswith(_stem(own)) and not f"{branch}/".startswith(f"{own}/")


def rivals_of(run_id: object, races: Sequence[str]) -> QuerySet[Call]:
    """The calls in the other branches of these races."""
    beside = Q(pk=None)
    for path in races:
        beside |= Q(branch__startswith=_stem(path)) & ~Q(branch=path) & ~Q(branch__startswith=f"{path}/")
    return Call.objects.filter(beside, run_id=str(run_id), lost=False)


def expire_rivals(wait: Call) -> None:
    """End those whose time is up, although no worker has said so yet. The caller holds the run's lock."""
    if races := races_of(wait):
        overdue = rivals_of(wait.run_id, races).filter(state=CallState.WAITING, due_at__lte=timezone.now())
        for rival in overdue.order_by("due_at").values_list("id", flat=True):
            expire_wait(rival)


def is_being_decided(wait: Call) -> bool:
    """Whether a rival may have won already: one of its calls has ended, and the flow has yet to play that."""
    if not (races := races_of(wait)):
        return False
    status, parked = Run.objects.values_list("status", "parked_number").get(id=wait.run_id)
    if status in (Status.WAITING, *FINISHED):
        return False
    ended = rivals_of(wait.run_id, races).exclude(state__in=[CallState.WAITING, CallState.WITHDRAWN])
    rank = Coalesce("settled_number", "number", 1, output_field=BigIntegerField())
    return ended.alias(rank=rank).filter(rank__gt=parked or 0).exists()


def race_winner(loser: Call) -> Call | None:
    """The call with which another branch won the race that this one has lost."""
    calls = Call.objects.filter(run_id=loser.run_id, lost=False)
    for path in reversed(races_of(loser)) if loser.lost else ():
        if won := list(calls.filter(branch__startswith=_stem(path)).defer("result")):
            return max(list(filter(_waited, won)) or won, key=_rank)
    return None
