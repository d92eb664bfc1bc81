"""Tuning, backtests, model selection and the checks before a release."""
