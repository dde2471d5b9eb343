"""From a source to blocks: read, split, fit, encode."""
