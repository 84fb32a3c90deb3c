"""Writing the next edition (version) of a repository's index. The caller locks the repository."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from django.db import connection
from django.db.models import Count, QuerySet, Sum

from sync.git.mirror import TreeEntry
from sync.index.passages import Passage, passages
from sync.index.words import CONFIGURATION, FORM, indexed
from sync.models import Commit, File, Repository, Skip

# As JSON, since psycopg escapes an array of texts character by character in Python.
_INSERT_CHUNKS = f"""
    INSERT INTO bide_chunk (repository_id, file_id, start_line, end_line, digest, text, words, form)
    SELECT %s, file_id, start_line, end_line, digest, text, to_tsvector('{CONFIGURATION}', words), {FORM}
    FROM json_to_recordset(%s::json)
        AS given(file_id bigint, start_line int, end_line int, digest uuid, text text, words text)
"""


@dataclass
class PreparedFile:
    """A file split into passages and ready to save. It is prepared outside any transaction."""

    entry: TreeEntry
    skipped: str = ""
    chunks: list[tuple[Passage, str]] = field(default_factory=list)

    @classmethod
    def of(cls, entry: TreeEntry, content: bytes) -> "PreparedFile":
        text = content.decode(json.detect_encoding(content), "replace")
        # Zero bytes are text only as part of faultless UTF-16 or UTF-32, which Windows tools write.
        if b"\0" in content and ("\0" in text or "\ufffd" in text):
            return cls(entry, Skip.BINARY)
        if content.startswith(b"version https://git-lfs.github.com/spec/"):
            return cls(entry, Skip.LINKED)
        prepared = cls(entry)
        prepared.chunks = [
            (passage, indexed(passage.text, prepared.shown_path)) for passage in passages(text)
        ]
        return prepared

    @property
    def shown_path(self) -> str:
        return self.entry.path.decode(errors="backslashreplace")


def next_files(repository_id: UUID) -> QuerySet[File]:
    """The files of the edition being written."""
    return File.objects.filter(repository_id=repository_id, removed_in=None)


def save_files(repository: Repository, batch: Sequence[PreparedFile]) -> None:
    edition = repository.edition + 1
    replaced = next_files(repository.id).filter(path_key__in=[prepared.entry.key for prepared in batch])
    replaced.update(removed_in=edition)
    added = [prepared for prepared in batch if prepared.entry.version]
    files = File.objects.bulk_create(
        File(
            repository_id=repository.id,
            path=prepared.shown_path,
            path_key=prepared.entry.key,
            version=prepared.entry.version,
            skipped=prepared.skipped,
            chunk_count=len(prepared.chunks),
            added_in=edition,
        )
        for prepared in added
    )
    rows = [
        {"file_id": file.id, "digest": passage.digest.hex, "words": its_words, **vars(passage)}
        for file, prepared in zip(files, added, strict=True)
        for passage, its_words in prepared.chunks
    ]
    if rows:
        with connection.cursor() as cursor:
            cursor.execute(_INSERT_CHUNKS, [repository.id, json.dumps(rows, ensure_ascii=False)])


def save_history(repository: Repository, commits: list[str]) -> None:
    Commit.objects.filter(repository=repository, edition__gt=repository.edition).delete()
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO bide_commit (repository_id, edition, sha) SELECT %s, %s, unnest(%s::text[])",
            [repository.id, repository.edition + 1, commits],
        )


def count(repository_id: UUID) -> dict[str, int]:
    counts = dict.fromkeys(["files", "chunks", *Skip.values], 0)
    kinds = next_files(repository_id).values_list("skipped").annotate(Count("id"), Sum("chunk_count"))
    for skipped, files, chunks in kinds:
        counts[skipped or "files"] = files
        counts["chunks"] += chunks
    return counts
