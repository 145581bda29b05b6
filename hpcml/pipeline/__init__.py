"""The plan of a run, its stages, and their work items."""
