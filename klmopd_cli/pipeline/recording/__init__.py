"""What a run writes into the experiment's folder: its manifest, and its records."""
