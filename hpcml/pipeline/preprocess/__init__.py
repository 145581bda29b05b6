"""Making the shards, and deciding whether the stored ones are still current."""
