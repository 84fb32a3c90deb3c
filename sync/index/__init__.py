"""The search index: splitting files into passages, embedding them, and searching."""
