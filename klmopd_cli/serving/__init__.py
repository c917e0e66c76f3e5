"""A trained model on its own: loading, exporting, and top-K lists for users."""
