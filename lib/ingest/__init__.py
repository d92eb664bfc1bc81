"""Exports become lake tables in four stages: `extract`, `formats`, `normalize` and `load`. `pipeline` runs them."""
