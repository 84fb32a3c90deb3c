"""The HTTP API for tasks."""
