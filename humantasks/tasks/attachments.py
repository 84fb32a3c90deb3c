"""A task's files: those that it shows, and those that its answers hold. Its run keeps them all."""

from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

from humantasks.models import Task
from recovery.errors import Invalid, NotFound
from recovery.files import store
from recovery.models import FileUse
from recovery.runs.extension import File
from recovery.values import shown

MOST = 50

Reference = dict[str, Any]  # the fields of a `bide.File`


def references_to(attachments: Sequence[File]) -> list[Reference]:
    given = list(attachments) if isinstance(attachments, list | tuple) else [attachments]
    if len(given) > MOST:
        raise Invalid("attachments", f"a task can have at most {MOST}")
    if not all(isinstance(one, File) for one in given):
        raise Invalid("attachments", "each must be a bide.File. Save one in a step, with bide.File.save()")
    return [{name: getattr(one, name) for name in store.FIELDS} for one in dict.fromkeys(given)]


def keep(files: Iterable[Reference], workspace: str, run_id: UUID, wait_id: UUID, field: str) -> None:
    """Check that each reference is true, and have the run keep its file for the readers of the wait."""
    try:
        rows = [store.find(one, workspace) for one in files]
    except NotFound as error:
        raise Invalid(field, str(error)) from None
    uses = [FileUse(file=row, holder=run_id, place=wait_id) for row in rows]
    FileUse.objects.bulk_create(uses, ignore_conflicts=True)


def files_in(answer: str) -> list[Reference]:
    """The files among the values of a saved answer."""
    return list(store.references_in(shown(answer)["values"]))


def shown_files(task: Task) -> list[Reference]:
    """Its attachments, and the files that its forms open with."""
    return [*task.attachments, *store.references_in([choice.initial for choice in task.choices.values()])]


def files_of(task: Task) -> list[Reference]:
    """Every file that a reader of the task may fetch."""
    answers = task.wait.votes.values_list("answer", flat=True)
    return [*shown_files(task), *(one for answer in answers for one in files_in(answer))]
