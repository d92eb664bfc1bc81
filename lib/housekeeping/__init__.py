"""Removing what is old, and erasing a person."""
