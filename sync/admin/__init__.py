from sync.admin import provider, repositories

__all__ = ["provider", "repositories"]
