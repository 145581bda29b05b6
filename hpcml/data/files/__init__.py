"""Reading one variable from one file of any format, and writing CF NetCDF."""
