"""Which branch of a race is ahead, by its calls' numbers, as someone who answers a task must be told."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from urllib.parse import quote
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.utils import timezone

from recovery.base.compiled_queries import Compiled
from recovery.base.transactions import lock_name
from recovery.models import FINISHED, LATEST_NUMBER, Call, CallState, Run, Status
from recovery.runs.history import Record, latest_number
from recovery.runs.waits import WAIT_KINDS, expire_wait, kinds_that_ask_people

# When a call ended. The time tells apart only release 0.1's calls, which have no number.
Rank = tuple[float, datetime]
_NEVER: Rank = (math.inf, datetime.max.replace(tzinfo=UTC))


def races_of(call: Record | Call) -> Sequence[str]:
    """The paths of the race branches that a call is inside, outermost first.

    Release 0.1 did not save them, so for its calls they are worked out from the call's own path.
    """
    if call.races is not None:
        return call.races
    paths = list(accumulate(call.branch.split("/"), lambda path, part: f"{path}/{part}"))[1:]
    return [path for path in paths if not path.rpartition("/")[2].startswith(("gather#", "tools#"))]


def branches_path(parent: str, name: str, count: int) -> str:
    """The path of a `gather` or a `race`. Each of its branches adds a dot and its own number."""
    return f"{parent}/{quote(name, safe='')}#{count}"


def _stem(branch: str) -> str:
    """What the paths of one race's branches begin with."""
    return branch.rpartition(".")[0] + "."


def _rank(call: Record | Call) -> Rank:
    if call.state == CallState.WAITING or call.settled_at is None:
        return _NEVER
    return latest_number(call), call.settled_at


def _waited(call: Record | Call) -> bool:
    if call.kind == "step":  # through a backoff
        return call.attempts > 1 or call.state in (CallState.WAITING, CallState.READY)
    return call.kind in WAIT_KINDS


class BranchRanks:
    """When each branch of each race was ready to finish, by the calls that the scheduler does not order."""

    def __init__(self, records: Sequence[Record], is_unordered: Callable[[Record], bool]) -> None:
        self._is_unordered = is_unordered
        self._own: dict[str, list[Record]] = defaultdict(list)
        self._inner: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for record in records:
            races = races_of(record)
            for outer, inner in pairwise(races):
                self._inner[outer][_stem(inner)].add(inner)
            if races:
                self._own[races[-1]].append(record)

    def _rank(self, record: Record) -> Rank:
        return _rank(record) if self._is_unordered(record) else _NEVER

    def rank(self, branch: str) -> Rank:
        """When the branch's last wait ended. Later steps do not count, since no rival can run meanwhile."""
        waits = [self._rank(record) for record in self._own[branch] if _waited(record)]
        waits += [min(map(self.rank, race)) for race in self._inner[branch].values()]
        return max(waits or map(self._rank, self._own[branch]), default=_NEVER)


def is_within(branch: str, path: str) -> bool:
    """Whether a branch is, or is inside, the one with this path."""
    return f"{branch}/".startswith(f"{path}/")


def is_rival(branch: str, own: str) -> bool:
    """Whether a branch is, or is inside, another of the race that `own` is a branch of."""
    return branch.startswith(_stem(own)) and not is_within(branch, own)


def are_siblings(path: str, other: str) -> bool:
    """Whether two branches split at the same gather or race, so that neither comes after the other."""
    for ours, theirs in zip(path.split("/"), other.split("/"), strict=False):
        if ours != theirs:
            return ours.rpartition(".")[0] == theirs.rpartition(".")[0]
    return False


def rivals_of(run_id: object, races: Sequence[str]) -> QuerySet[Call]:
    """The calls in the other branches of these races."""
    beside = Q(pk=None)
    for path in races:
        beside |= Q(branch__startswith=_stem(path)) & ~Q(branch=path) & ~Q(branch__startswith=f"{path}/")
    return Call.objects.filter(beside, run_id=str(run_id), lost=False)


def expire_rivals(wait: Call) -> None:
    """Expire a wait's overdue rivals, whose deadlines have yet to fire. The caller holds the run's lock."""
    if races := races_of(wait):
        overdue = rivals_of(wait.run_id, races).filter(state=CallState.WAITING, due_at__lte=timezone.now())
        for rival in overdue.order_by("due_at").values_list("id", flat=True):
            expire_wait(rival)


@Compiled
def _parent_call(run_id: UUID) -> QuerySet[Call]:
    parent = Run.objects.filter(id=run_id).order_by().values("parent_call_id")[:1]
    return Call.objects.filter(id=Subquery(parent)).defer("result").order_by()


def _with_parents(wait: Call) -> list[Call]:
    """The wait, then the call in which its run's parent waits for that run, and so on up."""
    chain = [wait]
    while parent := _parent_call.first(chain[-1].run_id):
        chain.append(parent)
    return chain


def lock_races(wait_id: object) -> None:
    """Let one answer at a time into a race, whose tasks may be in several runs. Lock no run first."""
    for wait in Call.objects.filter(id=str(wait_id)).defer("result"):
        if racing := [call for call in _with_parents(wait) if races_of(call)]:
            lock_name(f"race:{racing[-1].run_id}")


def is_being_decided(wait: Call) -> bool:
    """Whether a rival may have won already, in the wait's own run or in one that it is a child of."""
    # Read in the order in which a result travels, since the other runs are not locked.
    for call in reversed(_with_parents(wait)):
        if not (races := races_of(call)):
            continue
        rivals = rivals_of(call.run_id, races)
        overdue = rivals.filter(state=CallState.WAITING, due_at__lte=timezone.now())
        if (
            _child_may_have_won(rivals)
            or (call is not wait and overdue.exists())
            or _not_yet_replayed(call.run_id, rivals).exists()
            or (call is not wait and Call.objects.filter(id=call.id, lost=True).exists())
        ):
            return True
    return False


def _not_yet_replayed(run_id: object, calls: QuerySet[Call]) -> QuerySet[Call]:
    """Those of a run's calls that have ended since its flow last parked."""
    status, parked = Run.objects.values_list("status", "parked_number").get(id=str(run_id))
    if status in (Status.WAITING, *FINISHED):
        return calls.none()
    ended = calls.exclude(state__in=[CallState.WAITING, CallState.WITHDRAWN])
    return ended.alias(rank=LATEST_NUMBER).filter(rank__gt=parked) if parked else ended


def _child_may_have_won(calls: QuerySet[Call]) -> bool:
    """Whether a child that one of these waits for has finished, or has yet to replay a person's answer."""
    people = kinds_that_ask_people()
    asked_below = Exists(Call.objects.filter(run__parent_call_id=OuterRef("id"), kind__in=people))
    awaited = calls.filter(kind="child", state=CallState.WAITING).values("id")
    return any(
        _child_may_have_won(child.calls.all())
        or _not_yet_replayed(child.id, child.calls.filter(Q(kind__in=people) | asked_below)).exists()
        or Run.objects.filter(id=child.id, status__in=FINISHED).exists()
        for child in Run.objects.filter(parent_call_id__in=awaited).only("id")
    )


def race_winner(loser: Call) -> Call | None:
    """The call that won the race which `loser` lost, or None if it lost no race.

    The race may be in an ancestor run, if `loser` belongs to a child that a losing branch had started.
    """
    for call in _with_parents(loser):
        calls = Call.objects.filter(run_id=call.run_id, lost=False).defer("result")
        for path in reversed(races_of(call)) if call.lost else ():
            decided = {
                f"{branches_path(race.branch, race.name, race.count)}." for race in calls.filter(kind="race")
            }
            won = list(calls.filter(branch__startswith=_stem(path)))
            if _stem(path) in decided and won and all(is_rival(one.branch, path) for one in won):
                return _last_of(won)
    return None


def _last_of(calls: list[Call]) -> Call:
    """The last wait to end. For a child whose own last wait was a person's answer, that answer."""
    last = max(list(filter(_waited, calls)) or calls, key=_rank)
    if inside := list(Call.objects.filter(run__parent_call_id=last.id, lost=False).defer("result")):
        kind = WAIT_KINDS.get((inner := _last_of(inside)).kind)
        return inner if kind and kind.asks_people else last
    return last
