"""The log as arrays, its split, and the simulated shop."""
