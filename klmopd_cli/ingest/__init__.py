"""Reads logs, histories and item tables from the files that people have."""
