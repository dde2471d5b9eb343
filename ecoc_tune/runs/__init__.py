"""The run folder, its bank of learners, and its copies elsewhere."""
