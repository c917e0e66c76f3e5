"""Someone's own model: the files that it may read, and scoring its lists."""
