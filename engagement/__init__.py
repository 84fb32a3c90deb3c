"""Notifications: the outbox, its channels, rules and suppressions, and data retention."""
