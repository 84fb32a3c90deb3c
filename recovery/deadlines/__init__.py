"""Deadlines: the one mechanism for anything that happens later."""
