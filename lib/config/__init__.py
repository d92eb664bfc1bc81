"""The settings in `nightmill.yaml`, and which flows they turn on."""
