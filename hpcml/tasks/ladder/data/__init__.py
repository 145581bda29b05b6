"""Reading the rain of a ladder's rungs, and keeping it in shards."""
