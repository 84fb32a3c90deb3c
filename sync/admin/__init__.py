"""Admin pages for repository sync. Importing a module registers its pages."""

from sync.admin import dashboard, provider, repositories, search  # noqa: F401
