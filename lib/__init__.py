"""Packages by subject, free of Prefect."""
