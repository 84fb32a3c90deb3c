from engagement.admin import endpoints, outbox, retention, rules, sends, suppressions

__all__ = ["endpoints", "outbox", "retention", "rules", "sends", "suppressions"]
