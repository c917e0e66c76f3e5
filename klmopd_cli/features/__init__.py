"""What models know of users and items, computed from the log in NumPy."""
