"""Verification scores and their confidence intervals, computed from arrays alone."""
