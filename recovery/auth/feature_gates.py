"""Feature gates. Off stops new emissions only: what exists stays readable and answerable."""

from django.db.models import QuerySet, TextChoices

from recovery.base.compiled_queries import Compiled
from recovery.models import Switch


@Compiled
def _setting(gate: str) -> QuerySet[Switch, bool]:
    return Switch.objects.filter(gate=gate).values_list("on", flat=True)


class Gate(TextChoices):
    HUMAN_TASK_PROJECTION = "human_task_projection", "Human task projection"
    MCP_WRITE_TOOLS = "mcp_write_tools", "MCP write tools"
    AGENT_GUARDRAIL_PROFILES = "agent_guardrail_profiles", "Agent guardrail profiles"
    KNOWLEDGE_LIFECYCLE_WAITS = "knowledge_lifecycle_waits", "Knowledge lifecycle waits"

    @property
    def is_on(self) -> bool:
        """Whether the gate is on. Never cached, so a switch holds at once in every process."""
        setting = _setting.first(self.value)
        return self not in _OFF_BY_DEFAULT if setting is None else setting

    def switch(self, on: bool, by: str = "") -> None:
        Switch.objects.update_or_create(gate=self.value, defaults={"on": on, "by": by})


# This one lets an outside agent change things, so an operator opts in.
_OFF_BY_DEFAULT = {Gate.MCP_WRITE_TOOLS}

WHEN_OFF = {
    Gate.HUMAN_TASK_PROJECTION: "Off, a new ask makes no task. It parks until its wait is answered by id.",
    Gate.MCP_WRITE_TOOLS: "Off, MCP clients can only read.",
    Gate.AGENT_GUARDRAIL_PROFILES: "Off, profiles are not consulted, and every marked tool needs approval.",
    Gate.KNOWLEDGE_LIFECYCLE_WAITS: "Off, a flow cannot begin to wait for an index. Search still works.",
}
