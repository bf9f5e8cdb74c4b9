"""Writing out the traces that a run cleared, and nothing of the others."""
