"""Schedules, which start a flow by a cron line or at an interval."""
