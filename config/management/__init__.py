"""The commands of the assembled service."""
