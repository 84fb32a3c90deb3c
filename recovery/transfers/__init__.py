"""File delivery through Microsoft Teams."""
