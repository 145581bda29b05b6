"""The shards that models train on: their manifest, their HDF5 files, folds and batches."""
