"""Choosing settings on the validation window: `klmopd tune`."""
