"""Admin pages for notifications and retention. Importing a module registers its pages."""

from engagement.admin import endpoints, outbox, retention, rules, sends, suppressions  # noqa: F401
