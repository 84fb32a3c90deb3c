from engagement.admin import endpoints, outbox, retention, rules, sends, suppressions  # noqa: F401
