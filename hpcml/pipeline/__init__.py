"""Units of work, the worker that does them, and their placement on cores and GPUs."""
