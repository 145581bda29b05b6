"""Grids of latitude and longitude, and regridding."""
