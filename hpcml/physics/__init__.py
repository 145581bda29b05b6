"""Convective indices and the spectral energy budget, computed from arrays alone."""
