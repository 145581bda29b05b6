"""A variable that is spread over many files, read as daily values."""
