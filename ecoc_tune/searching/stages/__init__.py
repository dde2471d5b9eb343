"""The stages of a search, in order: folds, the race, a study's pools, and the follow-up of the pick."""
