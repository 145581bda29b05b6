"""The figures of the reports, drawn from arrays."""
