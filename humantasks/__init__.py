"""Tasks and the inbox."""
