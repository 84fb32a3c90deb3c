"""The Teams protocol: its messages, its signatures and the HTTP client."""
