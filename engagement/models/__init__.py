"""Models for the outbox, rules, the send log, suppressions and retention."""

from engagement.models.outbox import Endpoint, Message, State
from engagement.models.retention import Retention
from engagement.models.rules import Cooldown, Event, Rule
from engagement.models.sends import Hold, Send
from engagement.models.suppressions import HashKey, Reason, Suppression

__all__ = [
    "Cooldown",
    "Endpoint",
    "Event",
    "HashKey",
    "Hold",
    "Message",
    "Reason",
    "Retention",
    "Rule",
    "Send",
    "State",
    "Suppression",
]
