"""The transactional outbox: messages are saved with their cause, and sent after the commit."""
