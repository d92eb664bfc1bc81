"""Gaussian densities of normal rows, and the thresholds that turn them into alerts."""
