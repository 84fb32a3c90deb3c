"""Rewriting chunks' words in the current form, in batches, from the text that is saved with them.

A trigger arms the deadline too, whenever a worker of release 0.1 inserts a chunk.
"""

import json

from django.db import connection
from django.db.models import Exists, OuterRef

from recovery.base.transactions import transition
from recovery.deadlines.arm import arm, has_deadline
from recovery.deadlines.registry import deadline
from recovery.models import Queue
from sync.index.words import CONFIGURATION, FORM, indexed
from sync.models import Chunk, Repository
from sync.schedule.locks import lock_row

BATCH = 100

_REWRITE = f"""
    UPDATE bide_chunk SET words = to_tsvector('{CONFIGURATION}', given.words), form = {FORM}
    FROM json_to_recordset(%s::json) AS given(id bigint, words text) WHERE bide_chunk.id = given.id
"""


@deadline("sync.rebuild", Queue.IO)
def REBUILD(key: str) -> None:
    # A sync inserts under this lock, so no old chunk commits between the last batch and the deadline's end.
    repository = lock_row(key)
    if repository is None:
        return
    old = Chunk.objects.filter(repository=repository, form=0).values_list("id", "text", "file__path")
    rows = [{"id": chunk, "words": indexed(text, path)} for chunk, text, path in old[:BATCH]]
    with connection.cursor() as cursor:
        cursor.execute(_REWRITE, [json.dumps(rows, ensure_ascii=False)])
    if len(rows) == BATCH:
        arm(REBUILD, key, workspace=repository.workspace_id)


@transition
def arm_rebuilds() -> None:
    old = Exists(Chunk.objects.filter(repository=OuterRef("id"), form=0))
    waiting = Repository.objects.filter(old, ~has_deadline(REBUILD)).order_by("id")
    for repository_id, workspace in waiting.values_list("id", "workspace_id"):
        arm(REBUILD, repository_id, workspace=workspace, lazy=True)
