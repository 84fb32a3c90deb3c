from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from recovery.ids import new_id

DEFAULT_WORKSPACE = "default"


class Workspace(models.Model):
    name = models.SlugField(primary_key=True, max_length=64)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    concurrency = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(100_000)],
        help_text="How many of its runs may be running at once, on all workers. Empty for any number.",
    )

    class Meta:
        db_table = "bide_workspace"
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.objects.values_list("name", flat=True))


class InWorkspace(models.Model):
    # No constraint in the database: every insert would take a share lock on one workspace row.
    workspace = models.ForeignKey(
        Workspace,
        models.PROTECT,
        related_name="+",
        db_default=DEFAULT_WORKSPACE,
        db_constraint=False,
        db_index=False,
    )

    class Meta:
        abstract = True


class Role(models.TextChoices):
    """In rising order: a viewer reads, a member also starts and answers, an admin also recovers.

    An auditor has a viewer's rank, and also reads every decision.
    """

    VIEWER = "viewer"
    AUDITOR = "auditor"
    MEMBER = "member"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        if other == Role.AUDITOR:
            return self in (Role.AUDITOR, Role.ADMIN)
        return _RANKS[self] >= _RANKS[other]


_RANKS = {role: rank for rank, role in enumerate(Role)}


class Membership(models.Model):
    workspace = models.ForeignKey(Workspace, models.CASCADE, default=DEFAULT_WORKSPACE)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="bide_memberships")
    role = models.CharField(max_length=16, choices=Role, default=Role.MEMBER)

    class Meta:
        db_table = "bide_membership"
        constraints = [models.UniqueConstraint(fields=["workspace", "user"], name="bide_membership_once")]

    def __str__(self) -> str:
        return f"{self.user} in {self.workspace_id}"


class ApiKey(models.Model):
    """A key that acts as its user in one workspace, with whatever role the user has there at the time."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    workspace = models.ForeignKey(Workspace, models.CASCADE)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    prefix = models.CharField(max_length=16)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True, help_text="Leave it empty for never.")
    revoked_at = models.DateTimeField(null=True, blank=True)
    rate_limit = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Requests a minute. Leave it empty for BIDE_RATE_LIMIT.",
    )

    class Meta:
        db_table = "bide_api_key"
        verbose_name = "API key"

    def __str__(self) -> str:
        return f"{self.prefix}…"

    @property
    def ending(self) -> str:
        """Why it will never work again. Empty if it may."""
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else ""

    @property
    def state(self) -> str:
        """`active` only if a request with it would be let in now."""
        if self.ending:
            return self.ending
        if not self.user.is_active:
            return "user deactivated"
        joined = (one.workspace_id for one in self.user.bide_memberships.all())
        return "active" if self.user.is_superuser or self.workspace_id in joined else "not a member"


class LoginCount(models.Model):
    """Recent password attempts. `subject` is a digest, since people type passwords into the name field."""

    subject = models.CharField(primary_key=True, max_length=64)
    attempts = models.PositiveIntegerField(default=0)
    resets_at = models.DateTimeField(db_index=True)

    class Meta:
        db_table = "bide_login_count"

    def __str__(self) -> str:
        return self.subject
