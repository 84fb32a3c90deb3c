import json
from functools import cached_property

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from humantasks.agents.plans import RISKS, Arguments, Plan, parse_risk
from recovery.encryption import EncryptedField
from recovery.ids import new_id
from recovery.models import Call, InWorkspace, Run


class Proposal(InWorkspace):
    """One exact tool call and its verdict. A trigger refuses updates, so its status is in other rows."""

    id = models.UUIDField(primary_key=True, default=new_id)
    run = models.ForeignKey(Run, models.CASCADE, related_name="proposals")
    tool = models.CharField(max_length=255)
    module = models.TextField(blank=True)  # of its function; blank for an outside agent's
    target = models.TextField(blank=True)
    risk = models.CharField(max_length=16, choices=[(risk, risk) for risk in RISKS])
    arguments = EncryptedField()
    secret = ArrayField(models.TextField())
    digests = models.JSONField()
    policy_id = models.CharField(max_length=64)
    policy_version = models.PositiveIntegerField()
    replaces = models.OneToOneField(
        "self", models.DO_NOTHING, null=True, related_name="replaced_by", db_constraint=False
    )
    replaces_hash = models.CharField(max_length=64, blank=True)
    plan_hash = models.CharField(max_length=64)
    decision = models.CharField(max_length=16)
    code = models.CharField(max_length=64)
    reason = models.TextField()
    approvers = ArrayField(models.TextField())
    quorum = models.PositiveSmallIntegerField()
    terms = models.JSONField()  # what the tool or the agent asked for, before any rule
    source = models.CharField(max_length=255)  # a flow's name, or `user:NAME` for an outside agent
    scope = models.CharField(max_length=64, db_index=True)  # the run or session that call caps count in
    edited_by = models.CharField(max_length=255, blank=True)
    edited_key = models.TextField(blank=True, default="", db_default="")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_proposal"
        indexes = [models.Index(fields=["workspace", "id"], name="bide_proposal_recent")]

    def __str__(self) -> str:
        return f"{self.tool} {self.plan_hash[:12]}"

    @cached_property
    def plan(self) -> Plan:
        arguments = Arguments(json.loads(self.arguments), frozenset(self.secret))
        return Plan(self.tool, self.target, parse_risk(self.risk), arguments)

    @property
    def outside(self) -> bool:
        return not self.module


class Round(models.Model):
    """One wait for a decision on a proposal. Another round opens if an approver loses authority."""

    wait = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="round")
    proposal = models.ForeignKey(Proposal, models.CASCADE, related_name="rounds")
    plan_hash = models.CharField(max_length=64)  # the one that an approval must name
    why = models.TextField(blank=True)  # why the previous round was not enough

    class Meta:
        db_table = "bide_proposal_round"

    def __str__(self) -> str:
        return self.plan_hash


class Execution(models.Model):
    """The effect that a proposal was spent on, written with that effect's claim."""

    call = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="execution")
    proposal = models.OneToOneField(Proposal, models.CASCADE, related_name="execution")

    class Meta:
        db_table = "bide_proposal_execution"

    def __str__(self) -> str:
        return str(self.proposal)


class AgentState(models.Model):
    """An agent framework's saved state. It is kept out of the history, which every resume reads whole."""

    id = models.UUIDField(primary_key=True, default=new_id)
    run = models.ForeignKey(Run, models.CASCADE, related_name="+")
    follows = models.UUIDField(null=True)
    state = EncryptedField()

    class Meta:
        db_table = "bide_agent_state"

    def __str__(self) -> str:
        return str(self.id)


class DigestKey(models.Model):
    """The single key for digests of calls with secret arguments.

    Not `SECRET_KEY`, since a digest must still match after every key has been rotated.
    """

    id = models.PositiveSmallIntegerField(primary_key=True)
    key = EncryptedField()

    class Meta:
        db_table = "bide_digest_key"

    def __str__(self) -> str:
        return "digest key"


class GuardrailProfile(InWorkspace):
    """A named set of guardrail rules. It is never deleted, so a name and version keep their meaning."""

    name = models.SlugField(max_length=64)
    enabled = models.BooleanField(default=True)
    applies_to = ArrayField(models.TextField(), default=list)
    version = models.PositiveIntegerField(default=1)
    rules = models.JSONField()

    class Meta:
        db_table = "bide_guardrail_profile"
        constraints = [
            models.UniqueConstraint(fields=["workspace", "name"], name="bide_guardrail_name"),
            models.UniqueConstraint(
                fields=["workspace"], condition=Q(enabled=True, applies_to=[]), name="bide_guardrail_default"
            ),
        ]

    def __str__(self) -> str:
        return self.name


class GuardrailVersion(models.Model):
    profile = models.ForeignKey(GuardrailProfile, models.PROTECT, related_name="versions")
    version = models.PositiveIntegerField()
    enabled = models.BooleanField()
    applies_to = ArrayField(models.TextField())
    rules = models.JSONField()
    saved_by = models.CharField(max_length=255)
    saved_at = models.DateTimeField(default=timezone.now)

    class Meta:
        db_table = "bide_guardrail_version"
        constraints = [
            models.UniqueConstraint(fields=["profile", "version"], name="bide_guardrail_version_once")
        ]

    def __str__(self) -> str:
        return f"{self.profile} version {self.version}"
