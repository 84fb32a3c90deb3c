"""The core: deadlines, claims, runs, signals, recovery actions, workspaces and keys."""
