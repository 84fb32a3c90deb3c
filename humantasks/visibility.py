"""What a task's readers see that other members do not.

They see its values on its receipt, and on the run of a task asked over HTTP. If its run is hidden, they
still see the task, its wait and its proposal.
"""

from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull

from humantasks.access.absences import represented_by
from humantasks.access.assignees import names_of
from humantasks.access.permissions import is_user, key_of, may_read
from humantasks.agents.approval_tasks import TOOL_APPROVAL
from humantasks.agents.models import Proposal
from humantasks.kinds import TASK_KINDS
from humantasks.models import BareWait, Task, TaskEvent
from humantasks.tasks.lifecycle import APPROVAL
from humantasks.tasks.standalone import ask_a_person
from recovery.auth import hidden_runs, visibility
from recovery.auth.access import User, workspaces
from recovery.auth.hidden_runs import Hidden
from recovery.models import Call, Role, Run


def _any(rows: QuerySet[Task] | QuerySet[BareWait]) -> Q:
    return Q(IsNull(Subquery(rows.order_by().values("pk")[:1]), False))  # see `Hidden.shows_run`


def _as_substitute(user: User) -> Q:
    found = Q(pk__in=[])
    for absent in represented_by(user):
        shared = set(workspaces(user, Role.MEMBER)) & set(workspaces(absent, Role.MEMBER))
        found |= Q(to__overlap=names_of(absent), workspace__in=shared) & ~Q(
            barred__contains=[key_of(absent.pk)]
        )
    return found


def _readable(user: User) -> Q:
    """`may_read` as a filter, for a member who does not see the run."""
    transferable = [name for name, kind in TASK_KINDS.items() if kind.transferable]
    return (
        Q(to__overlap=names_of(user))
        | is_user(user, "claimed_by", "claimed_key")
        | Q(asked_key=key_of(user.pk))
        | Q(voters__contains=[key_of(user.pk)])
        | (_as_substitute(user) & Q(kind__in=transferable))
        | Q(id__in=TaskEvent.objects.filter(is_user(user, "actor", "actor_key")).values("task"))
    )


def _visible_tasks(hidden: Hidden) -> Q:
    # Most are told by their process, without a look at their run. Its starter is who asked.
    in_hidden_process = Q(process__in=hidden.flows, workspace__in=hidden.workspaces)
    return (~in_hidden_process & hidden.shows_run("run_id")) | _readable(hidden.user)


def _visible_calls(hidden: Hidden) -> Q:
    user, wait = hidden.user, Q(wait=OuterRef("pk"))
    bare = BareWait.objects.filter(wait, Q(to__overlap=names_of(user)) | _as_substitute(user))
    return hidden.shows_run("run_id") | _any(Task.objects.filter(wait, _readable(user))) | _any(bare)


def _visible_proposals(hidden: Hidden) -> Q:
    tasks = Task.objects.filter(_readable(hidden.user), wait__round__proposal=OuterRef("pk"))
    return hidden.shows_run("run_id") | _any(tasks)


def _reads_answer(user: User, wait: Call) -> bool:
    return all(may_read(user, task) for task in Task.objects.filter(wait=wait))


def _reads_run(user: User, run: Run) -> bool:
    if task := Task.objects.filter(run=run).first():
        return may_read(user, task)
    return run.workspace_id in workspaces(user, Role.AUDITOR)  # a fork, which has not asked yet


def register() -> None:
    visibility.OF_ANSWERS.update(dict.fromkeys([APPROVAL.name, TOOL_APPROVAL.name], _reads_answer))
    visibility.OF_RUNS[ask_a_person.name] = _reads_run
    hidden_runs.RULES.update({Task: _visible_tasks, Call: _visible_calls, Proposal: _visible_proposals})
