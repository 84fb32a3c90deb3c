"""Stored files, and what refers to each."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from recovery.models.workspaces import InWorkspace


class SavedFile(InWorkspace):
    """A `bide.File`. Its id is random, and marked so that a trigger can find it in any saved value."""

    id = models.CharField(primary_key=True, max_length=42)
    name = models.CharField(max_length=255)
    size = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)
    uploaded_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.DO_NOTHING,
        null=True,
        related_name="+",
        db_constraint=False,
        db_index=False,
    )
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_saved_file"
        verbose_name = "file"

    def __str__(self) -> str:
        return self.name


class FileUse(models.Model):
    """A run, a receipt or a schedule that keeps a file. Triggers add and delete these with their holders.

    So no way of saving or copying a value can miss one, and a value without a file costs no query.
    Deleting one arms the file's removal, which looks for others.
    """

    id = models.BigAutoField(primary_key=True)
    file = models.ForeignKey(SavedFile, models.DO_NOTHING, related_name="uses", db_index=False)
    holder = models.UUIDField(db_index=True)
    place = models.UUIDField()  # the call whose result refers to the file, or else the holder

    class Meta:
        db_table = "bide_file_use"
        constraints = [models.UniqueConstraint(fields=["file", "holder", "place"], name="bide_file_use_once")]

    def __str__(self) -> str:
        return f"{self.file_id} in {self.holder}"
