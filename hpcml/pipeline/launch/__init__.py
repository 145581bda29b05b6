"""Starting the processes that train: a pool of workers, or a group of ranks."""
