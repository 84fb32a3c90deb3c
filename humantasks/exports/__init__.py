"""The export of decisions, for auditors."""
