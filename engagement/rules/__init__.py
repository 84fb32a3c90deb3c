"""Notification rules, which turn events into messages."""
