"""Human tasks: asking people, the inbox, and approvals of agents' tool calls."""
