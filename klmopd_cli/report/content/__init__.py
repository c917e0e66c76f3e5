"""A report's tables and plots."""
