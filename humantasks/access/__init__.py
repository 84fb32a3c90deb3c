"""Access to tasks: assignees, permissions and resume links."""
