"""The `import_suppressions` and `prune` commands."""
