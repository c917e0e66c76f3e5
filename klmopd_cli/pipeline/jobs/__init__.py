"""Seeds side by side: how many at once, and their processes."""
