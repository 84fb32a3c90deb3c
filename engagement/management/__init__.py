"""Management commands for notifications and retention."""
