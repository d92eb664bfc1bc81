"""Gaussian density, thresholds and incidents."""
