"""The run folder: paths, claims, fingerprints and atomic writes."""
