"""Long processes that outlive a deploy."""
