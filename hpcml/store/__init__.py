"""The run folder: its paths, claims, fingerprints and checksums, and all writing and deleting in it."""
