from django.db import models
from django.db.models import Q

MOST_DAYS = 3650
FLOORS = {
    "engagement_sends_retain_days": 7,
    "engagement_cooldowns_retain_days": 2,
    "engagement_outbox_retain_days": 2,
    "finished_runs_retain_days": 1,
}


class Retention(models.Model):
    """The single row of retention periods (horizons), with each table's last prune result."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    engagement_sends_retain_days = models.PositiveSmallIntegerField(default=180)
    engagement_cooldowns_retain_days = models.PositiveSmallIntegerField(default=30)
    engagement_outbox_retain_days = models.PositiveSmallIntegerField(default=30)
    finished_runs_retain_days = models.PositiveSmallIntegerField(null=True, blank=True)
    results = models.JSONField(default=dict, blank=True)

    class Meta:
        db_table = "engagement_retention"
        verbose_name_plural = "retention"
        constraints = [
            models.CheckConstraint(
                condition=Q(**{f"{name}__range": (floor, MOST_DAYS)}), name=f"{name}_range"
            )
            for name, floor in FLOORS.items()
        ]

    def __str__(self) -> str:
        return "Retention"

    @classmethod
    def current(cls) -> "Retention":
        return cls.objects.get_or_create(id=1)[0]
