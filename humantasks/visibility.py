"""Only a task's readers may see its values on its receipt, or on the run of a task asked over HTTP."""

from humantasks.access.permissions import may_read
from humantasks.agents.approval_tasks import TOOL_APPROVAL
from humantasks.models import Task
from humantasks.tasks.lifecycle import APPROVAL
from humantasks.tasks.standalone import ask_a_person
from recovery.auth import visibility
from recovery.auth.access import User, workspaces
from recovery.models import Call, Role, Run


def _reads_answer(user: User, wait: Call) -> bool:
    return all(may_read(user, task) for task in Task.objects.filter(wait=wait))


def _reads_run(user: User, run: Run) -> bool:
    if task := Task.objects.filter(run=run).first():
        return may_read(user, task)
    return run.workspace_id in workspaces(user, Role.ADMIN)  # a fork, which has not asked yet


def register() -> None:
    visibility.OF_ANSWERS.update(dict.fromkeys([APPROVAL.name, TOOL_APPROVAL.name], _reads_answer))
    visibility.OF_RUNS[ask_a_person.name] = _reads_run
