"""Replaying one run for a developer, from the database or from an exported history."""
