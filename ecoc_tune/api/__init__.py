"""The package's own functions: they join the floors below into whole jobs."""
