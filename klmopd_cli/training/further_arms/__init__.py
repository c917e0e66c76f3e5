"""What only the further arms need: rewards, expected weights and the correction for repeats."""
