"""Admin pages for notifications and retention. Importing a module registers its pages."""

from engagement.admin import (  # noqa: F401
    endpoints,
    mentions,
    outbox,
    retention,
    rules,
    sends,
    suppressions,
)
