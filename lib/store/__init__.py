"""The workspace: the lake, releases and the tables in service."""
