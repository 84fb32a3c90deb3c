"""Template filters for the inbox."""
