"""Merging typed rows into a Delta table, so that each row is there exactly once."""
