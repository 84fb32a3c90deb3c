"""The index. A sync writes the next edition beside the one that is served, and one update switches to it.

These rows have no foreign keys in the database. They outlive a deleted repository, unseen, until
`schedule.cleanup` has removed them in batches.
"""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.contrib.postgres.search import SearchVectorField
from django.db import models
from django.db.models import Q

from recovery.models import Call
from sync.models.repositories import Repository

_LOOSE: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False}


class Skip(models.TextChoices):
    BINARY = "binary"
    OVERSIZED = "oversized"
    LINKED = "linked"  # a symbolic link, a submodule or a Git LFS pointer


class File(models.Model):
    """One version of a path. It is in the editions from `added_in` up to, but not including, `removed_in`."""

    repository = models.ForeignKey(Repository, related_name="+", **_LOOSE)
    path = models.TextField()
    path_key = models.UUIDField()  # a digest, since a path can be too long to index and need not be text
    version = models.CharField(max_length=80)  # git's mode and object id
    skipped = models.CharField(max_length=16, choices=Skip, blank=True)
    chunk_count = models.PositiveIntegerField()
    added_in = models.PositiveIntegerField()
    removed_in = models.PositiveIntegerField(null=True, blank=True)

    class Meta:
        db_table = "bide_file"
        constraints = [
            models.UniqueConstraint(
                fields=["repository", "path_key"], condition=Q(removed_in=None), name="bide_file_once"
            )
        ]
        indexes = [
            models.Index(fields=["repository", "added_in"], name="bide_file_added"),
            models.Index(
                fields=["repository", "removed_in"],
                condition=Q(removed_in__isnull=False),
                name="bide_file_removed",
            ),
        ]

    def __str__(self) -> str:
        return self.path


class Chunk(models.Model):
    repository = models.ForeignKey(Repository, related_name="+", **_LOOSE)
    file = models.ForeignKey(File, related_name="+", **_LOOSE)
    start_line = models.PositiveIntegerField()
    end_line = models.PositiveIntegerField()
    digest = models.UUIDField()
    text = models.TextField()
    words = SearchVectorField()
    form = models.PositiveSmallIntegerField(db_default=0)  # of `words`. Release 0.1 leaves it at 0.

    class Meta:
        db_table = "bide_chunk"
        verbose_name_plural = "search"  # its entry in the admin
        indexes = [
            models.Index(fields=["file"], name="bide_chunk_file"),
            models.Index(fields=["repository", "digest"], name="bide_chunk_digest"),
            GinIndex(fields=["words"], name="bide_chunk_words"),
            models.Index(fields=["repository"], condition=Q(form=0), name="bide_chunk_old_form"),
        ]

    def __str__(self) -> str:
        return f"lines {self.start_line} to {self.end_line}"


class Space(models.Model):
    """The vectors of one model, which can be compared with each other and with no others."""

    model = models.CharField(max_length=255)
    dimensions = models.PositiveIntegerField()
    retired = models.BooleanField(default=False)

    class Meta:
        db_table = "bide_space"
        constraints = [
            models.UniqueConstraint(fields=["model"], condition=Q(retired=False), name="bide_space_once")
        ]

    def __str__(self) -> str:
        return self.model


class RealField(models.FloatField):  # type: ignore[type-arg]
    def db_type(self, connection: Any) -> str:
        return "real"


class Embedding(models.Model):
    """The vector, of length 1, of every chunk in the repository with this digest."""

    repository = models.ForeignKey(Repository, related_name="+", **_LOOSE)
    space = models.ForeignKey(Space, related_name="+", **_LOOSE)
    digest = models.UUIDField()
    vector = ArrayField(RealField())

    class Meta:
        db_table = "bide_embedding"
        constraints = [
            models.UniqueConstraint(fields=["digest", "space", "repository"], name="bide_embedding_once")
        ]
        indexes = [models.Index(fields=["repository", "space"], name="bide_embedding_repository")]

    def __str__(self) -> str:
        return str(self.digest)


class Commit(models.Model):
    """A commit in the history of an edition, so that a wait for it ends once a later one is indexed."""

    repository = models.ForeignKey(Repository, related_name="+", **_LOOSE)
    sha = models.CharField(max_length=64, db_collation="C")
    edition = models.PositiveIntegerField()

    class Meta:
        db_table = "bide_commit"
        indexes = [
            models.Index(fields=["repository", "sha"], name="bide_commit_sha"),
            models.Index(fields=["repository", "edition"], name="bide_commit_edition"),
        ]

    def __str__(self) -> str:
        return self.sha


class IndexWait(models.Model):
    """What an open `bide.indexed` waits for."""

    wait = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="+")
    repository = models.ForeignKey(Repository, related_name="+", **_LOOSE)
    revision = models.CharField(max_length=64, blank=True, db_collation="C")
    released = models.BooleanField(default=False)  # its own deadline will end it
    reached = models.CharField(max_length=64, null=True, blank=True)  # null if the repository was deleted

    class Meta:
        db_table = "bide_index_wait"
        indexes = [models.Index(fields=["repository", "released"], name="bide_index_wait_repository")]

    def __str__(self) -> str:
        return self.revision or "any revision"
