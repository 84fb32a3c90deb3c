"""Models for the outbox, rules, the send log, suppressions and retention."""

from engagement.models.outbox import PRUNABLE, UNSENT, Content, Endpoint, Message, State, new_secret
from engagement.models.retention import FLOORS, MOST_DAYS, Retention
from engagement.models.rules import DAY_SECONDS, Cooldown, Event, Rule
from engagement.models.sends import HELD, Hold, Send
from engagement.models.suppressions import HashKey, Reason, Suppression
