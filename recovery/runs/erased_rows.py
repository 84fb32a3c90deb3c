"""What an app needs to erase its own rows with a run, where no foreign key cascades to them."""

from typing import Any

from django.apps import apps
from django.db.models import QuerySet
from django.dispatch import Signal

from recovery.base.dependants import subjects
from recovery.errors import Conflict
from recovery.models import ActionState, Deadline, Evidence, RecoveryAction

# Sent with `runs`, a query of locked rows, before anything is deleted. A receiver may raise `not_yet`.
erasing = Signal()


def not_yet(why: str) -> Conflict:
    return Conflict(f"This run cannot be erased yet: {why}")


def refuse_open_actions(actions: QuerySet[RecoveryAction]) -> None:
    if action := actions.filter(state=ActionState.OPEN).first():
        raise not_yet(f"the recovery action {action.id} ({action.title.lower()}) is open. Resolve it first.")


def forget(rows: QuerySet[Any]) -> None:
    """Delete what names these rows or their dependants by id. Refuse if an operator or a deadline does."""
    for ids in subjects(rows):
        actions = RecoveryAction.objects.filter(subject__in=ids)
        refuse_open_actions(actions)
        if pending := Deadline.objects.filter(key__in=ids).first():
            raise not_yet(f"a worker has yet to fire its deadline {pending}. Try again after that.")
        actions.delete()
        Evidence.objects.filter(subject__in=ids).delete()
        if apps.is_installed("django.contrib.admin"):  # an entry holds its row's title
            apps.get_model("admin.LogEntry").objects.filter(object_id__in=ids).delete()


def erase_rows(rows: QuerySet[Any]) -> None:
    forget(rows)
    rows.delete()
