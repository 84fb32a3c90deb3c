"""Logs, metrics, health probes and start-up checks."""
