"""Who may do what: workspaces and roles, API keys, rate limits, encryption keys and feature gates."""
