"""The study's stages in order, for each seed. `run_seed.py` is the list."""
