"""The part of `hpcml budget` that reads and writes files. The formulas are in `physics`."""
