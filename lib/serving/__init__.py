"""One MLflow loader module for each flow that has a model."""
