"""SQL over files. Each input of a query is ingested into a table of its own, and the query's result feeds the table."""
