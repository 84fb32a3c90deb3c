from typing import Any

from django.contrib.auth import get_user_model

from humantasks.access.assignees import find_user
from humantasks.api import schemas
from humantasks.exports import command as export
from humantasks.models import Task
from humantasks.outcomes import APPROVED, REJECTED
from humantasks.tasks import completion
from recovery.auth.access import Caller, User
from recovery.errors import Invalid, NotFound
from recovery.ids import parse_id
from recovery.management.base import explain_database_errors
from recovery.management.verbs import VerbCommand, add_paging, facts, listing, read_json
from recovery.models import DEFAULT_WORKSPACE, Role
from recovery.values import checked_text

_ANSWERS = {
    "approve": "Approve a task",
    "reject": "Reject a task",
    "answer": "Give a task any of its outcomes",
}


def _outcome_name(typed: str) -> str:
    return "_".join(typed.lower().replace("-", " ").split())


class Command(VerbCommand):
    help = "List, show, answer and export tasks."

    def add_verbs(self) -> None:
        find = self.verb("list", "List a workspace's tasks, newest first.")
        find.add_argument("--filter", type=str.lower, choices=["open", "overdue", "done"], default="open")
        find.add_argument("--run", help="a run's id")
        find.add_argument("--search", default="", help="words of the title")
        find.add_argument("--workspace", default=DEFAULT_WORKSPACE)
        add_paging(find)

        self.verb("show", "Show a task, and the form that its answer fills in.").add_argument("task")

        about = "Write a period's decisions to standard output."
        export.add_arguments(self._verbs.add_parser("export", help=about, description=about))

        for name, about in _ANSWERS.items():
            answer = self.verb(name, f"{about} as a user who may answer it.")
            answer.add_argument("task", help="its id")
            if name == "answer":
                answer.add_argument("outcome", type=_outcome_name, help="`bide tasks show` lists them")
            answer.add_argument("--as", dest="user", required=True, help="the user's name")
            answer.add_argument("--values", help="for its form: a JSON object, or - to read it")
            answer.add_argument("--comment", default="")
            answer.add_argument("--plan-hash", help="of the agent's proposal that you have read")

    def handle(self, verb: str, **options: Any) -> None:
        if verb != "export":
            return super().handle(verb, **options)
        with explain_database_errors():
            export.run(**options | {"stdout": self.stdout})

    def do_list(self, workspace: str, **given: Any) -> tuple[Any, str]:
        query = {name: given[name] for name in ("filter", "run", "search", "limit", "cursor")}
        operator = Caller(_operator(), workspace, Role.ADMIN)
        found = schemas.list_tasks(operator, schemas.TaskFilter.model_validate(query))
        rows = [[t.id, t.outcome or t.status, ", ".join(t.to), t.created_at, t.title] for t in found.items]
        return found, listing(["ID", "STATUS", "FOR", "OPENED", "TITLE"], rows, found.next)

    def do_show(self, task: str, **_: Any) -> tuple[Any, str]:
        return _show(_find(task), _operator())

    def do_approve(self, **given: Any) -> tuple[Any, str]:
        return _answer(APPROVED, **given)

    def do_reject(self, **given: Any) -> tuple[Any, str]:
        return _answer(REJECTED, **given)

    def do_answer(self, **given: Any) -> tuple[Any, str]:
        return _answer(**given)


def _operator() -> User:
    """An unsaved superuser, since a command can read the database anyway. Answering needs a real user."""
    model: User = get_user_model()
    return model(is_superuser=True)


def _find(id: str) -> Task:
    task = Task.objects.filter(id=parse_id(id, "task")).first()
    if task is None:
        raise NotFound("There is no such task. `bide tasks list` gives their ids.")
    return task


def _answer(outcome: str, task: str, user: str, values: str | None, **given: Any) -> tuple[Any, str]:
    account = find_user(checked_text(user, "as").strip())
    if account is None:
        raise Invalid("as", f"there is no user named {user!r}")
    answered = completion.complete(
        _find(task),
        account,
        outcome,
        read_json(values, "values"),
        given["comment"],
        extra={"plan_hash": given["plan_hash"]} if given["plan_hash"] else None,
        via="the command line",
    )
    return _show(answered, account)


def _forms(task: Task) -> dict[str, Any]:
    if not task.outcomes:
        return {"Form": task.schema}
    forms = {f"Form of {name}": choice.schema for name, choice in task.choices.items()}
    return {"Outcomes": ", ".join(task.choices), **forms}


def _show(task: Task, user: User) -> tuple[Any, str]:
    shown = schemas.show_task(task, user)
    return shown, facts(
        {
            "Task": task.id,
            "Title": task.title,
            "Details": shown.details,
            "For": ", ".join(task.to),
            "Status": task.ending or f"It is open, with {task.approvals} of {task.quorum} approvals.",
            "Claimed by": task.claimed_by,
            "Attachments": ", ".join(f"{one.name} ({one.sha256})" for one in shown.attachments or ()),
            **_forms(task),
            "Values": shown.values,
            "Comment": shown.comment,
            **{
                name.replace("_", " ").capitalize(): value
                for name, value in (shown.model_extra or {}).items()
            },
            "Run": task.run_id,
            "Opened": task.created_at,
            "Due": task.due_at,
            "Expires": task.expires_at,
        }
    )
