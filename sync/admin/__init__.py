from sync.admin import provider, repositories, search

__all__ = ["provider", "repositories", "search"]
