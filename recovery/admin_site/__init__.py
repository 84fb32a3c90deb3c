"""The admin site itself. It is apart from `admin`, whose import registers screens on it."""
