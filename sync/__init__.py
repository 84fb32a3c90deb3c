"""Repository sync."""
