"""Tool calls that run only as approved."""
