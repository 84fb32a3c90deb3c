"""Outside calls: the claim that covers each, and the recovery action for an unknown outcome."""
