"""Networks, recipes and the trainer. Nothing here needs Ray."""
