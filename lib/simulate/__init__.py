"""Seeded, simulated data with planted structure."""
