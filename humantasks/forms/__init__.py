"""A task's form: its schema, checking values against it, and drawing it."""
