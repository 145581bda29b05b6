"""The worker loop that every launcher runs, the resources that a worker gets, and its progress."""
