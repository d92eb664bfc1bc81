"""The `nightmill` command."""
