"""The settings in `nightmill.yaml`."""
