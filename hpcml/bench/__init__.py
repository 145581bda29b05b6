"""`hpcml bench`: timing the training on this machine or allocation."""
