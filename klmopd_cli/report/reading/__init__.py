"""From result files to experiments."""
