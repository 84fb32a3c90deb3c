from sync.admin import provider, repositories, search  # noqa: F401
