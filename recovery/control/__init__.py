"""Deciding what runs when: limits, schedules, forks and compensation."""
