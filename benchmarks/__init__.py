"""Benchmarks, each run as `python -m benchmarks.<name>`. Their figures are in docs/benchmarks.md."""
