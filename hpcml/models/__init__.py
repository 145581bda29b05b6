"""Plain torch modules and scikit-learn fits, one family a file. `table` lists them by name."""
