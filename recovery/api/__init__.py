"""The HTTP API for runs, recovery actions, transfers and launches."""
