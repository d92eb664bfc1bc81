"""Rows from a SQL database."""
