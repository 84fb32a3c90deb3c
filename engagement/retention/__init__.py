"""Data retention: how long each table keeps its rows, and the nightly prune."""
