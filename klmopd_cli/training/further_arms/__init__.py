"""What only the further arms need: rewards, expected weights and guided rollouts."""
