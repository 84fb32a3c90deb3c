"""Approvals and guardrails for agents' tool calls."""
