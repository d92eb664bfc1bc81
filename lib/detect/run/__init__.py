"""One run of one detector on a DuckDB connection: read the rows → fit → score → incidents."""
