"""Sync scheduling: backoff, the embedding provider's canary, cleanup and index waits."""
