"""Why a task has no answer: who cannot give one, and who has not been told."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from uuid import UUID

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import Count, Q

from engagement.addresses import mask_address
from humantasks.access.assignees import active_members, address_of, find_user, is_address
from humantasks.access.lapsed_claims import hide_lapsed_claims
from humantasks.access.permissions import Candidates
from humantasks.kinds import kind_of
from humantasks.models import BareWait, Task, TaskStatus
from humantasks.notifications.causes import notice_causes
from humantasks.tasks import cause_links as links
from recovery.auth.access import User
from recovery.auth.accounts import owners
from recovery.auth.feature_gates import Gate
from recovery.models import Call, Membership, Switch
from recovery.runs.extension import Cause, Link, Reader

_MOST_COMPARED = 5000  # names, in the search for the one that was meant
_MOST_DIAGNOSED = 10

_Diagnosis = tuple[str, str, str, tuple[Link, ...]]  # code, sentence, remedy, and the pages for that


def approval_summaries(waits: Sequence[Call]) -> dict[UUID, str]:
    """Whom each waits for now. A wait's own summary names those who were first asked."""
    open_tasks = Task.objects.filter(wait__in=[wait.id for wait in waits], status=TaskStatus.OPEN)
    tasks = list(open_tasks.defer("details", "form", "outcomes", "callback_url"))
    hide_lapsed_claims(tasks)
    return {
        task.wait_id: f"{task.claimed_by or ' or '.join(task.to)} to answer “{task.title}”" for task in tasks
    }


def approval_causes(waits: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    ids = [wait.id for wait in waits]
    open_tasks = Task.objects.filter(wait__in=ids, status=TaskStatus.OPEN)
    tasks = list(open_tasks.defer("details", "form", "outcomes", "callback_url").order_by("id"))
    for wait_id in BareWait.objects.filter(wait__in=ids).values_list("wait_id", flat=True):
        gate = Gate.HUMAN_TASK_PROJECTION.label
        sentence = f"The gate “{gate}” was off when it asked, so there is no task, and nobody was told."
        way_out = f"Answer it at POST /api/v1/waits/{wait_id}/resolve. The gate affects only later asks."
        yield Cause("gate_off", sentence, way_out, Link("Feature gates", Switch), wait_id)
    yield from task_causes(tasks, reader)


def task_causes(tasks: Sequence[Task], reader: Reader) -> Iterator[Cause]:
    """For open tasks of one workspace."""
    if not tasks:
        return
    candidates, awaited, diagnosed = Candidates(tasks[0].workspace_id, tasks), {}, set[str]()
    for task in tasks:
        people, ruled_out = candidates.of(task), {*task.barred, *task.voters}
        left = [one for key, one in people.items() if key not in ruled_out]
        awaited[task] = [one if isinstance(one, str) else address_of(one) for one in left]
        for name in task.to:
            if not (candidates.named(name, task) or name in diagnosed) and len(diagnosed) < _MOST_DIAGNOSED:
                diagnosed.add(name)
                yield _nobody(name, task, reader, is_outsider=name in candidates.outsiders)
        if people and len(left) < task.quorum - task.approvals:
            yield _too_few(task, set(people), len(left))
    yield from notice_causes(awaited, reader)
    hide_lapsed_claims(tasks)
    for task in tasks:
        if task.claimed_by:
            sentence = f"{task.claimed_by} has claimed “{task.title[:80]}”, so nobody else can answer it."
            way_out = "They can answer or release it, and an admin can release it for them."
            yield Cause("task_claimed", sentence, way_out, links.release(task), task.wait_id)


def _or_else(task: Task) -> str:
    return "or reassign the task" if kind_of(task).transferable else "or cancel the run"


def _too_few(task: Task, people: set[str], left: int) -> Cause:
    excluded = people.intersection(task.excluded)
    reasons = {
        "took part in an earlier step, and `exclude` names them": excluded,
        "asked for it, and may not approve their own request": people.intersection(task.barred) - excluded,
        "answered already": people.intersection(task.voters).difference(task.barred),
    }
    why = "".join(f" {len(keys)} {reason}." for reason, keys in reasons.items() if keys)
    needed = task.quorum - task.approvals
    sentence = (
        f"“{task.title[:80]}” needs {needed} {'more ' * bool(task.approvals)}"
        f"approval{'s' * (needed > 1)}, but {f'only {left}' if left else 'none'} of its {len(people)} "
        f"assignee{'s' * (len(people) > 1)} can answer.{why}"
    )
    has_group = any(name.startswith("group:") for name in task.to)
    way_out = (
        f"Add people to its group, {_or_else(task)}." if has_group else f"{_or_else(task)[3:].capitalize()}."
    )
    others = (links.users(),) if has_group else ()
    link = links.reassign_or_cancel(task)
    return Cause("too_few_assignees", sentence, way_out, link, task.wait_id, other_links=others)


def _nobody(name: str, task: Task, reader: Reader, is_outsider: bool) -> Cause:
    """Why this assignee stands for nobody who may answer."""
    if name.startswith("group:"):
        code, sentence, remedy, pages = _empty_group(name.removeprefix("group:"), task.workspace_id, reader)
    elif is_outsider:
        code, remedy, pages = "no_such_user", "Give them an account with that address", (links.new_user(),)
        sentence = f"{mask_address(name)} has no account, and this kind of task cannot be answered by link."
    else:
        code, sentence, remedy, pages = _unable_user(name, task.workspace_id, reader)
    way_out, link = f"{remedy}, {_or_else(task)}.", links.reassign_or_cancel(task)
    return Cause(code, sentence, way_out, link, task.wait_id, other_links=pages)


def _meant(name: str, names: Sequence[str]) -> str:
    by_fold = {one.casefold(): one for one in names}
    close = get_close_matches(name.casefold(), by_fold, n=1, cutoff=0.75)
    return f" Was “{by_fold[close[0]]}” meant?" if close else ""


def _empty_group(name: str, workspace: str, reader: Reader) -> _Diagnosis:
    users = get_user_model()._default_manager
    if not Group.objects.filter(name=name).exists():
        ours = users.filter(pk__in=Membership.objects.filter(workspace_id=workspace).values("user"))
        known = (
            Group.objects.all()
            if reader.sees_all_accounts
            else Group.objects.filter(pk__in=ours.values("groups"))
        )
        meant = _meant(name, list(known.values_list("name", flat=True)[:_MOST_COMPARED]))
        pages = (links.new_group(name), links.users())
        return "no_such_group", f"There is no group named “{name}”.{meant}", "Create it with members", pages
    found = users.filter(groups__name=name).aggregate(
        all=Count("pk"), active=Count("pk", filter=Q(is_active=True))
    )
    if not found["all"]:
        return "empty_group", f"The group “{name}” is empty.", "Add people to it", (links.users(),)
    if not found["active"]:
        return (
            "empty_group",
            f"Everyone in the group “{name}” is deactivated.",
            "Add people to it",
            (links.users(),),
        )
    sentence = f"Nobody active in the group “{name}” is a member or an admin of the workspace {workspace}."
    return "empty_group", sentence, "Give them the member role there", (links.MEMBERSHIPS,)


def _unable_user(name: str, workspace: str, reader: Reader) -> _Diagnosis:
    model: User = get_user_model()
    if is_address(name):
        shown, user = mask_address(name), model._default_manager.filter(pk__in=list(owners([name]))).first()
    else:
        shown = name.removeprefix("user:")
        user = find_user(shown)
    membership = user and Membership.objects.filter(workspace_id=workspace, user=user).first()
    # Whether another workspace has a user of this name is not for this one to know.
    if user is None or not (membership or reader.sees_all_accounts or is_address(name)):
        known = active_members([workspace]).values_list(model.USERNAME_FIELD, flat=True)[:_MOST_COMPARED]
        sentence = f"No member of the workspace {workspace} is named “{shown}”.{_meant(shown, list(known))}"
        return "no_such_user", sentence, "Add them", (links.new_user(), links.MEMBERSHIPS)
    if not user.is_active and (membership or reader.sees_all_accounts):
        page = Link("The user", user, needs="change")
        return "user_deactivated", f"The user {shown} is deactivated.", "Make them active again", (page,)
    role = f"has only the {membership.role} role in" if membership else "is not a member of"
    sentence = f"The user {shown} {role} the workspace {workspace}."
    return "not_a_member", sentence, "Give them the member role", (links.MEMBERSHIPS,)
