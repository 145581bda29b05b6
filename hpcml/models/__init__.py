"""The models: torch networks and scikit-learn fits, one family to a file. `table` lists them by name."""
