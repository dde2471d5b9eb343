"""Files to take away from a run."""
