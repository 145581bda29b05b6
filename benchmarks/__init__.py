"""hpcml beside the ways in which people do this today. docs/benchmarks.md gives the method."""
