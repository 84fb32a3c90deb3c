"""Web pages and chat endpoints for tasks: the inbox, resume links, and Slack and Teams clicks."""
