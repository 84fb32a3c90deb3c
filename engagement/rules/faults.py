"""What a saved rule names that is no longer there, and the rules that name an endpoint."""

from engagement.channels import channels
from engagement.models import Endpoint, Rule
from engagement.outbox.recipients import split_channel
from engagement.rules.evaluation import entries, recipients_of
from recovery.errors import Invalid


def fixed_entries(rule: Rule) -> list[str]:
    """The rule's recipients, but for those that come from the event."""
    return [entry for entry in entries(rule.recipients) if "{" not in entry]


def faults(rule: Rule) -> list[str]:
    """A sentence for each recipient that the rule's next message would not reach."""
    if rule.channel not in channels():
        return [f"The channel {rule.channel} is no longer installed."]
    return [f"{entry}: {why}." for entry in fixed_entries(rule) if (why := _fault(rule, entry))]


def _fault(rule: Rule, entry: str) -> str:
    try:
        found = recipients_of(rule, entry)
    except Invalid as error:
        return str(error).partition(": ")[2]
    if not found:
        return "nobody there is active and has an e-mail address"
    off = Endpoint.objects.filter(workspace_id=rule.workspace_id, name=found[0].address, enabled=False)
    return "this endpoint is switched off" if rule.channel == "webhook" and off.exists() else ""


def rules_sending_to(endpoint: Endpoint) -> list[Rule]:
    rules = Rule.objects.filter(
        workspace_id=endpoint.workspace_id, channel="webhook", recipients__contains=endpoint.name
    )
    return [
        rule
        for rule in rules.order_by("name")
        if any(split_channel(entry, "webhook")[1] == endpoint.name for entry in fixed_entries(rule))
    ]
