"""Prefect tasks: they read tables, call `lib`, write results and log to MLflow."""
