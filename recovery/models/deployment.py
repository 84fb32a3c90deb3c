"""Rows that belong to the deployment rather than to a workspace."""

from django.db import models


class Count(models.Model):
    """A share of one counter. Each database connection adds to its own, so no two writers ever wait."""

    pk = models.CompositePrimaryKey("name", "labels", "backend")
    name = models.CharField(max_length=100)
    labels = models.CharField(max_length=255)
    backend = models.IntegerField()
    value = models.BigIntegerField()

    class Meta:
        db_table = "bide_count"

    def __str__(self) -> str:
        return f"{self.name} {self.labels}"


class Switch(models.Model):
    """A feature gate that has been set. One with no row has its default."""

    gate = models.CharField(primary_key=True, max_length=64)
    on = models.BooleanField()
    by = models.CharField(max_length=255, blank=True)
    at = models.DateTimeField(auto_now=True)

    class Meta:
        db_table = "bide_switch"
        verbose_name = "feature gate"

    def __str__(self) -> str:
        return self.gate


class HiddenFlow(models.Model):
    """A flow that has had `visible_to`. Its runs stay hidden from a process that lacks its code."""

    name = models.CharField(primary_key=True, max_length=255)

    class Meta:
        db_table = "bide_hidden_flow"

    def __str__(self) -> str:
        return self.name


class CodeManifest(models.Model):
    """The code that a worker had loaded: a digest of each module, and the version of each library."""

    digest = models.CharField(primary_key=True, max_length=64)
    parts = models.JSONField()

    class Meta:
        db_table = "bide_code_manifest"

    def __str__(self) -> str:
        return self.digest


class KeyCheck(models.Model):
    """A token under an encryption key that a worker has used. Whoever can decrypt it has that key."""

    token = models.TextField()

    class Meta:
        db_table = "bide_key_check"

    def __str__(self) -> str:
        return f"key check {self.pk}"


class FormSubmission(models.Model):
    """A form of the admin that was sent. Until it is done, it has no `location`."""

    digest = models.CharField(primary_key=True, max_length=64)
    location = models.TextField(blank=True)
    messages = models.TextField(blank=True)  # as JSON, if it ended without an error

    class Meta:
        db_table = "bide_form_submission"

    def __str__(self) -> str:
        return self.digest
