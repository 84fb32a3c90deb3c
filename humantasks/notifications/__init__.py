"""Notifying people of tasks by e-mail, Slack and Teams."""
