"""Applying a finished run to new files and to scenarios."""
