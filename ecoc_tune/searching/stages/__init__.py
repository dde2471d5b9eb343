"""The stages of a search, in order: folds, recipes, pools, and the follow-up of the pick."""
