"""Whole tasks, such as search, audit, retrain and export."""
