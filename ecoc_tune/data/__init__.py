"""Sources, splits and preprocessing."""
