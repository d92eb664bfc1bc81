"""Anomaly detection: `features` → `model`, and `run`, which applies both to the lake's rows."""
