"""What the tasks share, and the classes through which the pipeline uses them."""
