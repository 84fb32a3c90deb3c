"""Requests: starting a flow from a form, and following it."""
