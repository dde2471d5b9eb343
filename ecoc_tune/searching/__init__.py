"""What to train next, and what the trained learners add up to. Nothing here needs Ray."""
