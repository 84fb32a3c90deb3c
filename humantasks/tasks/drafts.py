"""Drafts: one person's unsent answer to a task. It is not validated, and is left out of the audit trail."""

from collections.abc import Mapping
from typing import Any

from humantasks.access.permissions import authorised
from humantasks.forms.secrets import without_secrets
from humantasks.models import Draft, Task
from humantasks.tasks.completion import lock_open_task
from recovery.auth.access import User
from recovery.base.transactions import transition
from recovery.files import store
from recovery.values import JSON, shown


def key_of(outcome: str) -> str:
    """Where a draft's values hold the input for an outcome's own form. An approval's is at the top."""
    return f"@{outcome}"


def without_any_secret(task: Task, values: Any) -> Any:
    """Blank the secrets of every outcome's form. A client of the API may have put any of them at the top."""
    for name, choice in task.choices.items():
        values = without_secrets(values, choice.schema)
        if isinstance(values, dict) and key_of(name) in values:
            values = values | {key_of(name): without_secrets(values[key_of(name)], choice.schema)}
    return values


@transition
def save_draft(task: Task, user: User, values: Mapping[str, Any], comment: str) -> None:
    fresh = lock_open_task(task)
    authorised(user, fresh)
    content = JSON.encode({"values": without_any_secret(fresh, values), "comment": comment}, "draft")
    Draft.objects.update_or_create(task=fresh, user_id=user.pk, defaults={"content": content})
    store.keep_privately(store.references_in(values), fresh.run_id, user.pk)


def read_draft(task: Task, user: User) -> dict[str, Any] | None:
    draft = Draft.objects.filter(task=task, user_id=user.pk).first()
    if draft is None:
        return None
    content: dict[str, Any] = shown(draft.content)
    return content | {"values": without_any_secret(task, content["values"])}  # it may be an old draft


def discard_draft(task: Task, user: User) -> None:
    Draft.objects.filter(task=task, user_id=user.pk).delete()
