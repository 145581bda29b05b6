"""Reading CF files and catalogues; units, grids and days; shards, folds and batches."""
