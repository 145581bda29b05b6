"""What a variable is: its names, its units, and the values that it can have."""
