"""Assembly only. Nothing imports this package."""
