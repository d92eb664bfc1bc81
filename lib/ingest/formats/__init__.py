"""From an export's bytes to a `RawTable`, whose columns have the table's names."""
