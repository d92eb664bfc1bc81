"""The `storage` setting."""

Storage = str
