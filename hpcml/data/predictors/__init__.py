"""The predictors of the training, and those of new files, with a climate model's bias removed."""
