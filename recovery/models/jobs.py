"""The attempts that wait for the workers of a named queue."""

from django.db import models

from recovery.models.attempts import Claimable
from recovery.models.runs import Call


class Job(Claimable):
    """The next attempt of a waiting call. A step's runs under this claim, and an effect's under its own."""

    call = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="job")
    step = models.TextField()  # its full name
    input = models.TextField()  # encrypted

    class Meta(Claimable.Meta):
        db_table = "bide_job"
        constraints = [*Claimable.Meta.constraints]
        indexes = [models.Index(fields=["attempt_id"], name="bide_job_attempt")]

    def __str__(self) -> str:
        return self.step
